/* Keeps what somebody else has written to the store from being destroyed.
 *
 * On a store that renames, what a step deletes or replaces is displaced to a slot in the writer's
 * trash, and is destroyed only once it has been seen there to be what was expected. Until it has
 * lost its name, an outside writer could still change it.
 *
 * Keeps no state, and adds to the writer's follow-ups. Its workers call, without the journal's
 * lock. */
#pragma once

#include "publish/parts.h"

void conflict_report(const struct publish_parts *parts, const char *path, const char *what);
/* Puts what was found at `key` under a conflict name beside `path`. */
struct error *conflict_keep(const struct publish_parts *parts, const char *key, const char *path,
                            const struct store_item *found);

/* Empties the slot, if it holds anything. `expected` has the path that it came from. */
struct error *displaced_settle(const struct publish_parts *parts, const char *slot,
                               struct place *expected);
/* Deletes a file in that way. */
struct error *displaced_delete(const struct publish_parts *parts, const char *slot,
                               struct place *expected);

/* For a file. It refuses a name that is taken, where the store can. */
static inline struct error *rename_to_free_name(struct store *store, const char *from,
                                                const char *to)
{
    return (store->ops->rename_new ?: store->ops->rename)(store, from, to);
}
