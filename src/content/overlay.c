#include "content/overlay.h"

#include <string.h>

struct error *overlay_read(const struct overlay *overlay, void *buffer, size_t size, int64_t offset,
                           GArray **rest)
{
    int64_t from_base = MIN((int64_t)size, overlay->base_size - offset);
    g_autoptr(GArray) layout = layout_new();
    layout_paint(layout, (struct extent){.start = offset, .size = (int64_t)size});
    layout_paint(layout, (struct extent){offset, from_base, overlay->base, offset});
    g_autoptr(GArray) written = layout_cut(overlay->extents, offset, (int64_t)size);
    for (unsigned i = 0; i < written->len; i++)
        layout_paint(layout, *layout_at(written, i));
    *rest = layout_new();
    for (unsigned i = 0; i < layout->len; i++) {
        const struct extent *extent = layout_at(layout, i);
        char *target = (char *)buffer + extent->start - offset;
        if (extent->source == overlay->id)
            TRY(spool_read(overlay->file, target, extent->size, extent->start));
        else if (extent->source)
            g_array_append_val(*rest, *extent);
        else
            memset(target, 0, extent->size);
    }
    return NULL;
}
