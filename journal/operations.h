/* Promotions, batches and transactions, which commands ask about by their ids. */
#pragma once

#include "journal/backlog.h"
#include "journal/events.h"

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

/* The event of the batch that had this idempotency key, or 0. History has it, so it outlives the
 * state directory. */
int64_t operation_event_for_key(struct journal *journal, const char *key, char **sha256);
int64_t operation_with_event(struct journal *journal, int64_t seq);

/* The set of inodes that operations after an event have changed. */
GHashTable *operations_inodes_after(struct journal *journal, int64_t seq);

/* A parked file that is part of the operation, or lies below a part of it; or NULL. The array owns
 * it. */
const struct parked *operation_find_parked(struct journal *journal,
                                           const struct operation *operation,
                                           const GPtrArray *parked);
