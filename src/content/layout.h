/* A layout is an array of struct extent, in order and without overlaps. Gaps read as zeros. */
#pragma once

#include "journal/versions.h"

GArray *layout_new(void);
/* A range that comes from the same range of `source`, or is a hole if that is 0. */
GArray *layout_of(int64_t source, int64_t start, int64_t size);

static inline struct extent *layout_at(const GArray *layout, unsigned index)
{
    return &g_array_index(layout, struct extent, index);
}

static inline int64_t extent_end(const struct extent *extent)
{
    return extent->start + extent->size;
}

/* How much of a range lies within a file. */
static inline size_t size_within(size_t size, int64_t offset, int64_t file_size)
{
    return CLAMP(file_size - offset, 0, (int64_t)size);
}

/* Lays an extent over whatever is there. */
void layout_paint(GArray *layout, struct extent extent);
/* The same for what another layout has in a range. */
void layout_paint_range(GArray *layout, const GArray *from, int64_t start, int64_t size);
void layout_truncate(GArray *layout, int64_t size);

/* How many bytes of the range come from `source`. */
int64_t layout_count(const GArray *layout, int64_t start, int64_t size, int64_t source);
