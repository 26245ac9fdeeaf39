/* What a draft has written, laid over the beginning of a base version. A plain value without a
 * lock, which its draft lends to spilling. Sealing it costs in proportion to what was written. */
#pragma once

#include "content/hasher.h"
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

struct seal_rows {
    struct version version;
    GBytes *sums;
    GBytes *small;   /* its own bytes, if they go into the journal */
    GArray *extents; /* unless it is whole */
};
void seal_rows_clear(struct seal_rows *rows);

/* Without the journal's lock. `hasher` has the bytes that were written in order, or is NULL. Any
 * error is the spool's. Clear the rows even then. */
struct error *seal_prepare(struct journal *journal, const struct overlay *overlay, int64_t size,
                           const struct hasher *hasher, struct seal_rows *rows);
/* In a transaction. Returns the version, which is the base if nothing has changed. */
struct version seal_record(struct journal *journal, const struct overlay *overlay,
                           struct seal_rows *rows);
