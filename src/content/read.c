/* Reads of any version: finds which layer holds each byte, and where that layer lies. */
#include <string.h>

#include "content/fetcher.h"
#include "content/layout.h"
#include "content/spool.h"

static struct error *try_again(void)
{
    return error_new(ERROR_VERSION_GONE, "the content has been replaced");
}

static struct error *read_spool(struct content *content, int64_t id, void *buffer, size_t size,
                                int64_t offset)
{
    g_autoptr(spool_file_t) file = NULL;
    TRY(spool_use(content->spool, id, &file));
    return file ? spool_read(file, buffer, size, offset) : try_again();
}

/* Takes what the journal holds while its lock is held, and marks those extents as served. */
static struct error *read_from_journal(struct journal *journal, struct extent *extent, char *buffer,
                                       struct version *source)
{
    if (!version_get(journal, extent->source, source) ||
        extent->source_start + extent->size > source->size)
        return error_new(ERROR_DAMAGED, "the journal has lost a part of the content");
    if (source->refused)
        return error_new(ERROR_DAMAGED, "it was changed on the store, and outside=refuse");
    if (source->home == HOME_SPOOL || (source->home == HOME_STORE && source->size > SMALL_SIZE))
        return NULL;
    g_autoptr(GBytes) small = small_get(journal, source->id);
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
                               int64_t offset, bool *gone, int64_t *epoch)
{
    struct journal *journal = content->journal;
    journal_enter_briefly(journal);
    *epoch = versions_epoch(journal);
    g_autoptr(GArray) slice = content_resolve(content, id, offset, (int64_t)size);
    *gone = !slice;
    if (!slice)
        return journal_leave(journal, try_again());
    g_autofree struct version *sources = g_new0(struct version, slice->len);
    struct error *error = NULL;
    for (unsigned i = 0; i < slice->len && !error; i++) {
        struct extent *extent = layout_at(slice, i);
        if (extent->source)
            error =
                read_from_journal(journal, extent, buffer + extent->start - offset, &sources[i]);
    }
    TRY(journal_leave(journal, error));
    for (unsigned i = 0; i < slice->len; i++) {
        const struct extent *extent = layout_at(slice, i);
        char *target = buffer + extent->start - offset;
        if (!extent->source || !extent->size)
            memset(target, 0, extent->size);
        else if (sources[i].home == HOME_SPOOL)
            TRY(read_spool(content, extent->source, target, extent->size, extent->source_start));
        else
            TRY(fetcher_read(content, &sources[i], target, extent->size, extent->source_start));
    }
    return NULL;
}

/* Publishing may take a layer away in mid-read. The version then lies elsewhere as a whole. */
struct error *content_read(struct content *content, int64_t version, void *buffer, size_t size,
                           int64_t offset)
{
    int64_t epoch = -1;
    for (int attempt = 0; attempt < 16; attempt++) {
        bool gone;
        int64_t previous = epoch;
        struct error *error = read_once(content, version, buffer, size, offset, &gone, &epoch);
        if (!error || gone ||
            (!error_is(error, ERROR_VERSION_GONE) && !error_is(error, ERROR_SOURCE_CHANGED)))
            return error;
        if (error_is(error, ERROR_SOURCE_CHANGED) && (epoch == previous || attempt > 2))
            return error;
        error_free(error);
    }
    return error_new(ERROR_DAMAGED, "its file in %s/spool is missing",
                     journal_directory(content->journal));
}
