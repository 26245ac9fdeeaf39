/* Operations that are in the mount, but that records leave out because the store has refused a
 * part.
 *
 * Records still have their events, since those form a chain. So the event that concludes one gets
 * the ending "-waits" before it is recorded, and is added again, without that, for the record that
 * has the changes. Only the publishing thread changes this, with the journal's lock. */
#pragma once

#include "journal/journal.h"

/* One change of an operation. The paths are borrowed, may be NULL, and have no leading slash. */
struct operation_change {
    int64_t operation, ino;
    const char *path, *to;
    bool moves;
};
typedef void operation_change_visitor(void *context, const struct operation_change *change);

/* The changes of the operations that wait, and of those that have ended in (after, last]. */
void unrecorded_changes_visit(struct journal *journal, int64_t after, int64_t last,
                              operation_change_visitor *visit, void *context);
/* The changes of the operations up to that event that are recorded, but not settled. */
void unsettled_changes_visit(struct journal *journal, int64_t last, operation_change_visitor *visit,
                             void *context);

bool operation_waits(struct journal *journal, int64_t id);
/* Their ids, in the order in which they were made. */
GArray *waiting_operations(struct journal *journal);
/* No record may have its last event yet, unless it waits already. */
void waiting_begin(struct journal *journal, int64_t id);
/* From here on it is like an operation that has just been made. */
void waiting_end(struct journal *journal, int64_t id);
