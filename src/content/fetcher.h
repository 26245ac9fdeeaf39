/* Reads versions that lie on the store through the cache. It decides what to download, ahead of the
 * reader too, and owns the threads that do it. Any thread calls it, without the journal's lock. It
 * has no lock. */
#pragma once

#include "content/content.h"

/* Free it with g_free, after content_stop_fetching. */
struct fetcher *fetcher_new(const struct store *store);

struct error *fetcher_read(struct content *content, const struct version *version, void *buffer,
                           size_t size, int64_t offset);
