/* How a name of the mount is spelled on the store. All of these need the journal's lock. */
#pragma once

#include "journal/journal.h"
#include "store/store.h"

/* The name on the store for a new entry, or NULL if it can keep its own. */
char *spelling_alias(struct journal *journal, const struct store *store, int64_t parent,
                     const char *name);

/* The names on the store of those entries that the store takes for the same as `stored`. */
GPtrArray *spelling_twins(struct journal *journal, const struct store *store, int64_t parent,
                          const char *stored);

/* After a probe: remembers how the store spells. If that is news, the names that are not published
 * yet are chosen again. */
void spelling_learn(struct journal *journal, const struct store *store);

/* For a stored name that no entry explains: the true one if its tag proves that, and else itself.
 */
char *spelling_original(const char *stored);
