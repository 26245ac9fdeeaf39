/* Keeps what somebody else has written to the store from being destroyed.
 *
 * On a store that renames, what a step deletes or replaces is displaced to a slot in the writer's
 * trash, and is destroyed only once it has been seen there to be what was expected. Until it has
 * lost its name, an outside writer could still change it.
 *
 * Keeps no state, and adds to the writer's follow-ups. Its workers call, without the journal's
 * lock. */
#pragma once

#include "content/content.h"
#include "publish/options.h"
#include "remote/remote.h"

/* Freed with g_free. */
struct conflicts *conflicts_new(struct remote *remote, struct content *content,
                                const struct publish_options *options, atomic_uint *followups);

void conflict_report(const struct conflicts *conflicts, const char *path, const char *what);
/* Puts what was found at `key` under a conflict name beside `path`. */
struct error *conflict_keep(const struct conflicts *conflicts, const char *key, const char *path,
                            const struct store_item *found);

/* The name follows from the commit, so whoever finishes that finds the file again. */
char *displaced_slot(const struct remote *remote, int64_t commit, const struct step *step);
/* Empties the slot, if it holds anything. `expected` has the path that it came from. */
struct error *displaced_settle(const struct conflicts *conflicts, const char *slot,
                               struct place *expected);
/* Deletes a file in that way. */
struct error *displaced_delete(const struct conflicts *conflicts, const char *slot,
                               struct place *expected);

/* For a file. It refuses a name that is taken, where the store can. */
static inline struct error *rename_to_free_name(struct store *store, const char *from,
                                                const char *to)
{
    return (store->ops->rename_new ?: store->ops->rename)(store, from, to);
}
