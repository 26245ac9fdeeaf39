/* Uploads whose reply does not come, although the server has got them. */
#pragma once

#include "store/store.h"

/* Like put without a condition. If the server has all the bytes and fails to answer, this watches
 * the key for a while, and succeeds if it comes to hold them. The key must be one that no earlier
 * request may still write. After ERROR_RETRYABLE, this request is such a one. */
struct error *store_put_and_watch(struct store *store, const char *key,
                                  const struct store_source *source, struct store_item *stored);

/* A writer's key in staging for one purpose, such as "record". It changes whenever an upload to it
 * may still arrive, and with each process. */
char *store_reused_key(struct store *store, const char *writer, const char *purpose);
