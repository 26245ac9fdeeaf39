#include "content/overlay.h"

#include <string.h>

#include "base/log.h"

struct error *overlay_read(const struct overlay *overlay, void *buffer, size_t size, int64_t offset,
                           GArray **rest)
{
    int64_t from_base = MIN((int64_t)size, overlay->base_size - offset);
    g_autoptr(GArray) layout = layout_of(0, offset, (int64_t)size);
    layout_paint(layout, (struct extent){offset, from_base, overlay->base, offset});
    layout_paint_range(layout, overlay->extents, offset, (int64_t)size);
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

void seal_rows_clear(struct seal_rows *rows)
{
    g_bytes_unref(rows->sums);
    g_bytes_unref(rows->small);
    g_clear_pointer(&rows->extents, g_array_unref);
}

static void take_hashes(struct seal_rows *rows, const struct hasher *hasher)
{
    rows->version.sha256 = hasher_sha256(hasher);
    rows->sums = hasher_sums(hasher);
}

/* Fills the rest of a small file from its base. Unless the journal gives that, it stays a layer. */
static bool complete_from_journal(struct journal *journal, int64_t id, char *data,
                                  const GArray *rest)
{
    struct version base;
    journal_enter_briefly(journal);
    version_get(journal, id, &base);
    g_autoptr(GBytes) small = small_get(journal, id);
    struct error *error = journal_leave(journal, NULL);
    bool complete = !error && small && base.whole && (int64_t)g_bytes_get_size(small) == base.size;
    log_error(LOG_WARNING, error);
    for (unsigned i = 0; i < rest->len && complete; i++) {
        const struct extent *extent = layout_at(rest, i);
        const void *bytes = g_bytes_get_region(small, 1, extent->start, extent->size);
        if ((complete = extent->source == id && bytes))
            memcpy(data + extent->start, bytes, extent->size);
    }
    return complete;
}

static struct error *prepare_small_file(struct journal *journal, const struct overlay *overlay,
                                        struct seal_rows *rows)
{
    size_t size = rows->version.size;
    g_autofree char *data = g_malloc(size + 1);
    g_autoptr(GArray) rest = NULL;
    TRY(overlay_read(overlay, data, size, 0, &rest));
    if (rest->len > 0 && !complete_from_journal(journal, overlay->base, data, rest))
        return NULL;
    if (!rows->sums) {
        g_autoptr(hasher_t) hasher = hasher_new(true);
        hasher_add(hasher, data, size);
        take_hashes(rows, hasher);
    }
    rows->version.whole = true;
    rows->small = g_bytes_new_take(g_steal_pointer(&data), size);
    return NULL;
}

static struct error *pack_own_bytes(const struct overlay *overlay, struct seal_rows *rows,
                                    int64_t own_bytes)
{
    g_autofree char *data = g_malloc(own_bytes + 1);
    int64_t packed = 0;
    for (unsigned i = 0; i < rows->extents->len; i++) {
        struct extent *extent = layout_at(rows->extents, i);
        if (extent->source != rows->version.id)
            continue;
        TRY(spool_read(overlay->file, data + packed, extent->size, extent->start));
        extent->source_start = packed;
        packed += extent->size;
    }
    rows->small = g_bytes_new_take(g_steal_pointer(&data), packed);
    return NULL;
}

struct error *seal_prepare(struct journal *journal, const struct overlay *overlay, int64_t size,
                           const struct hasher *hasher, struct seal_rows *rows)
{
    int64_t own_bytes = overlay_own_bytes(overlay, 0, size);
    seal_rows_clear(rows);
    *rows =
        (struct seal_rows){.version = {.id = overlay->id,
                                       .size = size,
                                       .home = own_bytes > SMALL_SIZE ? HOME_SPOOL : HOME_JOURNAL,
                                       .whole = own_bytes == size}};
    if (hasher && hasher_size(hasher) == size)
        take_hashes(rows, hasher);
    if (size <= SMALL_SIZE)
        TRY(prepare_small_file(journal, overlay, rows));
    if (!rows->version.whole) {
        rows->version.base = overlay->base_size ? overlay->base : 0;
        rows->version.base_size = overlay->base_size;
        rows->extents = g_array_copy(overlay->extents);
    }
    bool packs = rows->version.home == HOME_JOURNAL && !rows->version.whole;
    return packs ? pack_own_bytes(overlay, rows, own_bytes) : NULL;
}

struct version seal_record(struct journal *journal, const struct overlay *overlay,
                           struct seal_rows *rows)
{
    struct version *version = &rows->version, base;
    if (overlay->base && overlay->extents->len == 0 && version_get(journal, overlay->base, &base) &&
        base.size == overlay->base_size && base.size == version->size) {
        g_clear_pointer(&rows->small, g_bytes_unref);
        return base;
    }
    version_add(journal, version, rows->sums);
    if (rows->extents)
        extents_replace(journal, version->id, rows->extents);
    if (rows->small && g_bytes_get_size(rows->small) > 0)
        small_put(journal, version->id, g_bytes_get_data(rows->small, NULL),
                  g_bytes_get_size(rows->small));
    return *version;
}
