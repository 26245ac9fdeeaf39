/* Versions, which are immutable content, and the extents that they are made of. */
#pragma once

#include "base/digest.h"
#include "base/io.h"

#define BLOCK_SIZE MIB
#define SUM_SIZE 8
#define MAX_FILE_SIZE (5120 * GIB)

static inline int64_t block_count(int64_t size)
{
    return (size + BLOCK_SIZE - 1) / BLOCK_SIZE;
}

/* Where a version's own bytes are kept. Once that is the store, a local copy is only a cache. */
enum version_home { HOME_STORE, HOME_JOURNAL, HOME_SPOOL };

struct version {
    int64_t id, size;
    enum version_home home;
    bool whole; /* its own bytes are all of it */
    int64_t base, base_size;
    bool refused;
    struct sha256 sha256;
    bool strict; /* its uploads and copies are read back, as under verify=readback */
};

/* In the journal, own bytes are packed in the order of their extents. In the spool they lie at
 * their offsets in the file. */
struct extent {
    int64_t start, size;
    int64_t source; /* a version, or 0 for a hole */
    int64_t source_start;
};
