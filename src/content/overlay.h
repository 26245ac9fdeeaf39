/* What a draft has written, laid over the beginning of a base version. A plain value, which its
 * draft lends to spilling and sealing. */
#pragma once

#include "content/layout.h"
#include "content/spool.h"

struct overlay {
    int64_t id; /* of the version that it becomes */
    int64_t base, base_size;
    GArray *extents;         /* of its own bytes, of holes, and of pieces that were spilled */
    struct spool_file *file; /* NULL until the first write */
};

static inline int64_t overlay_own_bytes(const struct overlay *overlay, int64_t offset, int64_t size)
{
    return layout_count(overlay->extents, offset, size, overlay->id);
}

/* Reads its own bytes and the holes of a range, and returns a layout of the rest. */
struct error *overlay_read(const struct overlay *overlay, void *buffer, size_t size, int64_t offset,
                           GArray **rest);
