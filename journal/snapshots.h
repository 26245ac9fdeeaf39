/* Snapshots, and the requests to create and delete them. The cut that takes a request in carries it
 * out, and so does whoever applies that cut's record. All is called with the journal's lock. */
#pragma once

#include "journal/clones.h"
#include "model/event.h"

#define SNAPSHOTS_INO (CLONES_INO + 1)

/* Snapshots and the directories that hold them cannot be changed. */
static inline bool node_is_frozen(const struct node *node)
{
    return node->tx >= CLONES_INO;
}

/* Asks to create or delete a snapshot, with the event that tells of it. */
void snapshot_request(struct journal *journal, const char *name, bool create,
                      const struct event *event);

/* Carries out the requests after a seq, on the tree as it is now. A cut that is made again takes
 * its snapshots again. */
void snapshots_follow_requests(struct journal *journal, int64_t after);

/* The event that made the snapshot of that name, or 0. */
int64_t snapshot_event(struct journal *journal, const char *name);

/* Whether there will be one of that name once all requests are carried out. */
bool snapshot_is_wanted(struct journal *journal, const char *name);

void snapshots_visit(struct journal *journal,
                     void (*visit)(void *context, const char *name, int64_t event, int64_t time),
                     void *context);

/* The events that made the snapshots, as far as they are in (after, last], as int64_t. */
GArray *snapshots_between(struct journal *journal, int64_t after, int64_t last);

/* Whether the records on the store have all requests. */
bool snapshots_are_as_recorded(struct journal *journal);
bool snapshots_were_used(struct journal *journal);

/* The events that asked for snapshots, as int64_t: of those that nobody has asked to delete, and of
 * those for which somebody has in (after, last]. */
GArray *snapshots_standing(struct journal *journal);
GArray *snapshots_deleted_in(struct journal *journal, int64_t after, int64_t last);

/* Carries out the requests to delete without waiting for a cut. Returns whether there are any. */
bool snapshots_drop_deleted(struct journal *journal);
/* Drops one that another writer has deleted without a record. A writer also asks for that record.
 */
void snapshot_adopt_deletion(struct journal *journal, int64_t event, bool is_writer);

/* The paths in the snapshot of that event whose content cannot be read from the store, each from
 * the mount's root. */
GPtrArray *snapshot_lacking(struct journal *journal, int64_t event);
/* The first of them in a sentence, or NULL if the snapshot is whole. */
char *snapshot_describe_gap(struct journal *journal, int64_t event);

/* The versions that any snapshot shows, as a set. */
GHashTable *snapshots_versions(struct journal *journal);

/* Makes the operation that has asked for a snapshot one that failed and changed nothing. */
void snapshot_fail_operation(struct journal *journal, int64_t event, const char *cause);

/* Until its event goes into a record, a snapshot can be withdrawn: later events say that it is
 * refused and deleted, and the operation fails with this cause. Returns whether it was in time. */
bool snapshot_withdraw(struct journal *journal, int64_t event, const char *cause);
/* Whether a record that ends at this event would have a snapshot without its withdrawal. Its cut
 * must then be made again. To be asked in the transaction that stores the record. */
bool snapshots_split_at(struct journal *journal, int64_t last);
