#include "content/layout.h"

GArray *layout_new(void)
{
    return g_array_new(FALSE, FALSE, sizeof(struct extent));
}

/* The index of the first extent that ends after the offset. */
static unsigned find(const GArray *layout, int64_t offset)
{
    unsigned low = 0, high = layout->len;
    while (low < high) {
        unsigned middle = low + (high - low) / 2;
        if (extent_end(layout_at(layout, middle)) <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct extent clip(const struct extent *extent, int64_t start, int64_t end)
{
    start = MAX(start, extent->start);
    return (struct extent){start, MIN(end, extent_end(extent)) - start, extent->source,
                           extent->source ? extent->source_start + start - extent->start : 0};
}

/* Makes the offset a boundary, and returns the index of the first extent from there on. */
static unsigned split(GArray *layout, int64_t offset)
{
    unsigned index = find(layout, offset);
    if (index == layout->len || layout_at(layout, index)->start >= offset)
        return index;
    struct extent tail = clip(layout_at(layout, index), offset, INT64_MAX);
    layout_at(layout, index)->size -= tail.size;
    g_array_insert_val(layout, index + 1, tail);
    return index + 1;
}

static void join_with_previous(GArray *layout, unsigned index)
{
    if (index == 0 || index >= layout->len)
        return;
    struct extent *left = layout_at(layout, index - 1), *right = left + 1;
    if (extent_end(left) != right->start || left->source != right->source ||
        (left->source && left->source_start + left->size != right->source_start))
        return;
    left->size += right->size;
    g_array_remove_index(layout, index);
}

void layout_paint(GArray *layout, struct extent extent)
{
    if (extent.size <= 0)
        return;
    unsigned first = split(layout, extent.start), end = split(layout, extent_end(&extent));
    if (end > first)
        g_array_remove_range(layout, first, end - first);
    g_array_insert_val(layout, first, extent);
    join_with_previous(layout, first + 1);
    join_with_previous(layout, first);
}

void layout_truncate(GArray *layout, int64_t size)
{
    g_array_set_size(layout, split(layout, size));
}

GArray *layout_of(int64_t source, int64_t start, int64_t size)
{
    GArray *layout = layout_new();
    layout_paint(layout, (struct extent){start, size, source, source ? start : 0});
    return layout;
}

void layout_paint_range(GArray *layout, const GArray *from, int64_t start, int64_t size)
{
    int64_t end = start + size;
    for (unsigned i = find(from, start); i < from->len && layout_at(from, i)->start < end; i++)
        layout_paint(layout, clip(layout_at(from, i), start, end));
}

int64_t layout_count(const GArray *layout, int64_t start, int64_t size, int64_t source)
{
    int64_t count = 0, end = start + size;
    for (unsigned i = find(layout, start); i < layout->len && layout_at(layout, i)->start < end;
         i++)
        if (layout_at(layout, i)->source == source)
            count += clip(layout_at(layout, i), start, end).size;
    return count;
}
