/* The links to one server. They stay connected between calls. Any thread may call. Its lock is a
 * leaf, and is not held during a request. */
#pragma once

#include "store/curl/link.h"

/* Holds up to store->connections links. */
struct link_pool *link_pool_new(const struct store *store, const struct store_config *config,
                                size_t link_size);
void link_pool_free(struct link_pool *pool);

/* Waits for a free link. Fails only when the store is cancelled or the lease has run out. */
struct error *link_pool_take(struct link_pool *pool, struct link **link);
void link_pool_return(struct link_pool *pool, struct link *link);

/* For a link that the server turned away: frees it and makes do with the others for a while.
 * Returns false, and only disconnects it, if there are no others. */
bool link_pool_shrink(struct link_pool *pool, struct link *link);

/* Of the links that are idle or taken. */
unsigned link_pool_count(struct link_pool *pool);
