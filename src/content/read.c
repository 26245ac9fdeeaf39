/* Reads of any version: finds which layer holds each byte, and where that layer lies. */
#include <errno.h>
#include <string.h>

#include "base/scope.h"
#include "content/internal.h"

#define MAX_LAYOUTS 64

static void paint_version(struct content *content, GArray *layout, const struct version *version)
{
    layout_truncate(layout, version->whole ? 0 : version->base_size);
    if (version->whole) {
        layout_paint(layout, (struct extent){0, version->size, version->id, 0});
        return;
    }
    g_autoptr(GArray) extents = extents_of(content->journal, version->id);
    for (unsigned i = 0; i < extents->len; i++)
        layout_paint(layout, *layout_at(extents, i));
}

/* A file that is sealed again and again takes over the layout of its previous version, so that
 * each seal costs only its own extents. */
static GArray *build_layout(struct content *content, const struct version *top)
{
    g_autoptr(GArray) chain = g_array_new(FALSE, FALSE, sizeof(struct version));
    void *layout = NULL;
    struct version version = *top;
    do
        g_array_append_val(chain, version);
    while (version.base &&
           !g_hash_table_steal_extended(content->layouts, GSIZE_TO_POINTER(version.base), NULL,
                                        &layout) &&
           version_get(content->journal, version.base, &version));
    layout = layout ? layout : layout_new();
    for (unsigned i = chain->len; i-- > 0;)
        paint_version(content, layout, &g_array_index(chain, struct version, i));
    return layout;
}

GArray *content_resolve(struct content *content, int64_t id, int64_t start, int64_t size)
{
    struct version version;
    if (!version_get(content->journal, id, &version))
        return NULL;
    if (version.whole) {
        GArray *slice = layout_new();
        layout_paint(slice, (struct extent){start, size, id, start});
        return slice;
    }
    if (content->layouts_epoch != versions_epoch(content->journal) ||
        g_hash_table_size(content->layouts) > MAX_LAYOUTS)
        g_hash_table_remove_all(content->layouts);
    content->layouts_epoch = versions_epoch(content->journal);
    GArray *layout = g_hash_table_lookup(content->layouts, GSIZE_TO_POINTER(id));
    if (!layout) {
        layout = build_layout(content, &version);
        g_hash_table_insert(content->layouts, GSIZE_TO_POINTER(id), layout);
    }
    return layout_slice(layout, start, size);
}

static struct error *try_again(void)
{
    return error_new(ERROR_VERSION_GONE, "the content has been replaced");
}

static struct error *read_spool(struct content *content, int64_t id, void *buffer, size_t size,
                                int64_t offset)
{
    LOCKED(&content->lock);
    struct blob *blob = blob_find(content, id);
    if (!blob || blob->clean)
        return try_again();
    TRY(blob_use(content, blob, false));
    unsigned evictions = blob->evictions;
    pthread_mutex_unlock(&content->lock);
    struct error *error = io_read_at(blob->fd, buffer, size, offset);
    pthread_mutex_lock(&content->lock);
    if (blob->evictions != evictions)
        error = error_first(try_again(), error);
    blob_release(content, blob);
    return error_wrap(error, "%s/spool/%s", journal_directory(content->journal),
                      blob_name(id).text);
}

/* Takes what the journal holds while its lock is held, and marks those extents as served. */
static struct error *read_from_journal(struct content *content, struct extent *extent, char *buffer,
                                       struct version *source)
{
    if (!version_get(content->journal, extent->source, source) ||
        extent->source_start + extent->size > source->size)
        return error_new(ERROR_DAMAGED, "the journal has lost a part of the content");
    if (source->refused)
        return error_new(ERROR_DAMAGED, "it was changed on the store, and outside=refuse");
    if (source->home == HOME_SPOOL || (source->home == HOME_STORE && source->size > SMALL_SIZE))
        return NULL;
    g_autoptr(GBytes) small = small_get(content->journal, source->id);
    /* What a layer left behind is no copy of the whole. */
    if (source->home == HOME_STORE && (!small || (int64_t)g_bytes_get_size(small) != source->size))
        return NULL;
    const void *data =
        small ? g_bytes_get_region(small, 1, extent->source_start, extent->size) : NULL;
    if (!data)
        return error_new(ERROR_DAMAGED, "the journal has lost a part of the content");
    memcpy(buffer, data, extent->size);
    extent->size = 0;
    return NULL;
}

static struct error *read_once(struct content *content, int64_t id, char *buffer, size_t size,
                               int64_t offset, bool *gone)
{
    journal_enter(content->journal);
    g_autoptr(GArray) slice = content_resolve(content, id, offset, (int64_t)size);
    *gone = !slice;
    if (!slice)
        return journal_leave(content->journal, try_again());
    g_autofree struct version *sources = g_new0(struct version, slice->len);
    struct error *error = NULL;
    for (unsigned i = 0; i < slice->len && !error; i++) {
        struct extent *extent = layout_at(slice, i);
        if (extent->source)
            error =
                read_from_journal(content, extent, buffer + extent->start - offset, &sources[i]);
    }
    TRY(journal_leave(content->journal, error));
    for (unsigned i = 0; i < slice->len; i++) {
        const struct extent *extent = layout_at(slice, i);
        char *target = buffer + extent->start - offset;
        if (!extent->source || !extent->size)
            memset(target, 0, extent->size);
        else if (sources[i].home == HOME_SPOOL)
            TRY(read_spool(content, extent->source, target, extent->size, extent->source_start));
        else
            TRY(cache_read(content, &sources[i], target, extent->size, extent->source_start));
    }
    return NULL;
}

static int64_t current_epoch(struct content *content)
{
    journal_enter(content->journal);
    int64_t epoch = versions_epoch(content->journal);
    error_free(journal_leave(content->journal, NULL));
    return epoch;
}

/* Publishing may take a layer away in mid-read. The version then lies elsewhere as a whole. */
struct error *content_read(struct content *content, int64_t version, void *buffer, size_t size,
                           int64_t offset)
{
    int64_t epoch = -1;
    for (int attempt = 0; attempt < 16; attempt++) {
        bool gone;
        struct error *error = read_once(content, version, buffer, size, offset, &gone);
        if (!error || gone ||
            (!error_is(error, ERROR_VERSION_GONE) && !error_is(error, ERROR_SOURCE_CHANGED)))
            return error;
        int64_t previous = epoch;
        epoch = current_epoch(content);
        if (error_is(error, ERROR_SOURCE_CHANGED) && (epoch == previous || attempt > 2))
            return error;
        error_free(error);
    }
    return error_new(ERROR_DAMAGED, "its file in %s/spool is missing",
                     journal_directory(content->journal));
}
