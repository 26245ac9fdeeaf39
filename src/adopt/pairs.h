/* Goes through a listing and the mirror's places in that directory side by side, a name at a time.
 * Called by the thread that lists, with the journal's lock, which it may give up in between. */
#pragma once

#include "journal/places.h"
#include "store/listing.h"

/* One of the two may be NULL, and both are after the last name. */
struct pair {
    struct store_entry *listed;
    struct place *known;
};

void pair_clear(struct pair *pair);

/* Borrows both. */
struct pairs *pairs_new(struct journal *journal, const char *path, struct store_listing *listing);
void pairs_free(struct pairs *pairs);
typedef struct pairs pairs_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(pairs_t, pairs_free)

struct error *pairs_next(struct pairs *pairs, struct pair *pair);
/* Drops the places that have been read ahead, for when the lock is given up. */
void pairs_pause(struct pairs *pairs);
