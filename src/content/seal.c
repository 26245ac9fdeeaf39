#include "content/seal.h"

#include <string.h>

#include "base/log.h"
#include "content/content.h"

struct seal {
    const struct overlay *overlay;
    struct version version;
    GBytes *sums;
    GBytes *small;   /* its own bytes, if they go into the journal */
    GArray *extents; /* unless it is whole */
};

void seal_free(struct seal *seal)
{
    g_bytes_unref(seal->sums);
    g_bytes_unref(seal->small);
    g_clear_pointer(&seal->extents, g_array_unref);
    g_free(seal);
}

static void take_hashes(struct seal *seal, const struct hasher *hasher)
{
    seal->version.sha256 = hasher_sha256(hasher);
    seal->sums = hasher_sums(hasher);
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

static struct error *prepare_small_file(struct journal *journal, struct seal *seal)
{
    size_t size = seal->version.size;
    g_autofree char *data = g_malloc(size + 1);
    g_autoptr(GArray) rest = NULL;
    TRY(overlay_read(seal->overlay, data, size, 0, &rest));
    if (rest->len > 0 && !complete_from_journal(journal, seal->overlay->base, data, rest))
        return NULL;
    if (!seal->sums) {
        g_autoptr(hasher_t) hasher = hasher_new(true);
        hasher_add(hasher, data, size);
        take_hashes(seal, hasher);
    }
    seal->version.whole = true;
    seal->small = g_bytes_new_take(g_steal_pointer(&data), size);
    return NULL;
}

static struct error *pack_own_bytes(struct seal *seal, int64_t own_bytes)
{
    g_autofree char *data = g_malloc(own_bytes + 1);
    int64_t packed = 0;
    for (unsigned i = 0; i < seal->extents->len; i++) {
        struct extent *extent = layout_at(seal->extents, i);
        if (extent->source != seal->version.id)
            continue;
        TRY(spool_read(seal->overlay->file, data + packed, extent->size, extent->start));
        extent->source_start = packed;
        packed += extent->size;
    }
    seal->small = g_bytes_new_take(g_steal_pointer(&data), packed);
    return NULL;
}

struct error *seal_prepare(struct journal *journal, const struct overlay *overlay, int64_t size,
                           const struct hasher *hasher, struct seal **result)
{
    int64_t own_bytes = overlay_own_bytes(overlay, 0, size);
    struct seal *seal = *result = g_new(struct seal, 1);
    *seal = (struct seal){.overlay = overlay,
                          .version = {.id = overlay->id,
                                      .size = size,
                                      .home = own_bytes > SMALL_SIZE ? HOME_SPOOL : HOME_JOURNAL,
                                      .whole = own_bytes == size}};
    if (hasher && hasher_size(hasher) == size)
        take_hashes(seal, hasher);
    if (size <= SMALL_SIZE)
        TRY(prepare_small_file(journal, seal));
    if (!seal->version.whole) {
        seal->version.base = overlay->base_size ? overlay->base : 0;
        seal->version.base_size = overlay->base_size;
        seal->extents = g_array_copy(overlay->extents);
    }
    bool packs = seal->version.home == HOME_JOURNAL && !seal->version.whole;
    return packs ? pack_own_bytes(seal, own_bytes) : NULL;
}

struct version seal_record(struct journal *journal, struct seal *seal)
{
    const struct overlay *overlay = seal->overlay;
    struct version *version = &seal->version, base;
    if (overlay->base && overlay->extents->len == 0 && version_get(journal, overlay->base, &base) &&
        base.size == overlay->base_size && base.size == version->size) {
        g_clear_pointer(&seal->small, g_bytes_unref);
        return base;
    }
    version_add(journal, version, seal->sums);
    if (seal->extents)
        extents_replace(journal, version->id, seal->extents);
    if (seal_journal_bytes(seal) > 0)
        small_put(journal, version->id, g_bytes_get_data(seal->small, NULL),
                  g_bytes_get_size(seal->small));
    return *version;
}

bool seal_uses_spool(const struct seal *seal)
{
    return seal->version.home == HOME_SPOOL;
}

int64_t seal_journal_bytes(const struct seal *seal)
{
    return seal->small ? (int64_t)g_bytes_get_size(seal->small) : 0;
}
