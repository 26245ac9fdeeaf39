/* Answers what many steps ask about one directory from one listing.
 *
 * Owns the listings of the running wave. The publishing thread prepares it between waves, and its
 * workers ask, without the journal's lock. One thread at a time lists a directory. */
#pragma once

#include "model/step.h"
#include "remote/remote.h"

struct listing_cache *listing_cache_new(struct remote *remote);
void listing_cache_free(struct listing_cache *cache);

/* Forgets all listings, and learns which directories these steps will ask about. */
struct error *listing_cache_prepare(struct listing_cache *cache, struct step **steps, size_t count);
void listing_cache_note_created(struct listing_cache *cache, const char *directory);

/* As store_look, but the answer may be a second old. */
struct error *listing_cache_look(struct listing_cache *cache, const char *path,
                                 struct store_item *item);
