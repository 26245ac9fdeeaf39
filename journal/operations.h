/* Promotions, batches and transactions, which commands ask about by their ids.
 *
 * Owns their rows, what each has changed, the idempotency keys and the targets of promotions. Any
 * thread calls, with the journal's lock. */
#pragma once

#include "journal/backlog.h"
#include "journal/events.h"

/* Outcomes that the journal gives. The others are a promotion's own, and count only as long as it
 * has not been applied. */
#define OUTCOME_DONE "done"           /* for good */
#define OUTCOME_LOST "incomplete"     /* for good: it is applied, and will never be done */
#define OUTCOME_PUBLISHED "published" /* a promotion that has yet to check or to delete */

struct operation {
    int64_t id;
    char *kind, *key, *plan;
    int64_t first_event, last_event; /* 0 until its changes are in the tree */
    char *outcome, *cause;           /* NULL until it has ended */
};

void operation_clear(struct operation *operation);
#define AUTO_OPERATION __attribute__((cleanup(operation_clear))) struct operation

/* By id, or with an id of 0 the latest that has the key. */
bool operation_get(struct journal *journal, int64_t id, const char *key,
                   struct operation *operation);
/* An id of 0 is filled in. */
void operation_put(struct journal *journal, struct operation *operation);

/* Adds the event that ends an operation, whose changes are the events after `before`. */
void operation_conclude(struct journal *journal, struct operation *operation, int64_t before,
                        const struct actor *actor, struct event *event);

/* A key of NULL is ignored, and so is one that has been used. */
void batch_key_put(struct journal *journal, const char *key, const char *sha256, int64_t event);
/* The event of the batch that had this idempotency key, or 0. Records carry the keys, so they
 * outlive the state directory. */
int64_t batch_key_find(struct journal *journal, const char *key, char **sha256);
int64_t operation_with_event(struct journal *journal, int64_t seq);

/* The set of inodes that operations have changed which wait, or come after an event. */
GHashTable *operations_inodes_after(struct journal *journal, int64_t seq);

bool operation_is_published(const struct operation *operation);
bool operation_is_lost(const struct operation *operation);
void operation_set_outcome(struct operation *operation, const char *outcome, const char *cause);

/* A parked file that is part of the operation, or lies below a directory that it has moved; or
 * NULL. The array owns it. */
const struct parked *operation_find_parked(struct journal *journal,
                                           const struct operation *operation,
                                           const GPtrArray *parked);

/* The same question about a path. */
bool operation_reaches(struct journal *journal, const struct operation *operation,
                       const char *path);
/* A path that it has changed, by choice that of a file; or NULL. */
char *operation_some_path(struct journal *journal, const struct operation *operation);

/* Stores the outcome once the operation's commit is done and none of its files is parked, and
 * returns whether it has one. An outside change that it has met becomes its cause. */
bool operation_settle(struct journal *journal, struct operation *operation,
                      const GPtrArray *parked);
/* The same for all, whenever a commit is done: later commits must not change their outcomes. */
void operations_settle(struct journal *journal);

/* Whether a user has changed the content at a promotion's target since it was put there. That is
 * known until the promotion is done. */
bool operation_is_superseded(struct journal *journal, const struct operation *operation);
void promotion_watch_target(struct journal *journal, int64_t id, const char *path);
/* For each change of a user's. It runs no statement while there is no such target. */
void promotions_note_change(struct journal *journal, const struct event *change);
