/* Brings claimed blocks from the store into the cache, and checks each on its way: by its checksum,
 * or else by looking at the file after the block has arrived. It tries each place that has the
 * content. The fetcher's threads call it, and hold no lock. */
#pragma once

#include "content/cache.h"

/* Blocks without checksums wait in memory for the look, which so many of them share. */
#define MOST_HELD 8

struct download {
    struct cached cached;
    struct claim claim;
};

/* Advances the claim. */
struct error *download_run(struct download *download);
