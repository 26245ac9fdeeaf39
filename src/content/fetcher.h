/* Reads versions that lie on the store through the cache. It decides what to download, ahead of the
 * reader too, and owns the threads that do it. Any thread calls it, without the journal's lock. It
 * has no lock. */
#pragma once

#include "content/content.h"

struct fetcher *fetcher_new(struct content *content);
/* Waits for the downloads that are running. */
void fetcher_free(struct fetcher *fetcher);

struct error *fetcher_read(struct fetcher *fetcher, const struct version *version, void *buffer,
                           size_t size, int64_t offset);
