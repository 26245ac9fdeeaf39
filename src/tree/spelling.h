/* How a name of the mount is spelled on the store. All of these need the journal's lock. */
#pragma once

#include "journal/journal.h"
#include "store/store.h"

/* The name on the store for a new entry, or NULL if it can keep its own. */
char *spelling_alias(struct journal *journal, const struct store *store, int64_t parent,
                     const char *name);

/* Whether a name in a listing is only the store's spelling of an entry that the directory has. That
 * entry's own spelling is then missing from the listing, which holds struct store_entry. */
bool spelling_is_of_known(struct journal *journal, const struct store *store, int64_t parent,
                          const char *listed, const GPtrArray *listing);

/* After a probe: remembers how the store spells. If that is news, the names that are not published
 * yet are chosen again. */
void spelling_learn(struct journal *journal, const struct store *store);
