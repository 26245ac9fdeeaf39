#include "publish/multipart.h"

#include "base/log.h"
#include "base/scope.h"
#include "content/layout.h"
#include "remote/retry.h"

#define SMALLEST_PART (16 * MIB)
#define LARGEST_COPY GIB
#define MOST_PARTS 9000

struct part {
    struct upload *upload;
    unsigned number;
    int64_t start, size;
    struct place *origin; /* NULL for a part that is sent from here */
    int64_t origin_start;
};

struct upload {
    const struct version_source *source;
    struct store_upload handle;
    GPtrArray *parts;
    struct stamp *tags;
};

static void part_free(void *part)
{
    place_free(((struct part *)part)->origin);
    g_free(part);
}

static struct place *copyable_place(struct journal *journal, int64_t version)
{
    g_autoptr(GPtrArray) places = places_of_version(journal, version);
    const struct place *first = places->len ? places->pdata[0] : NULL;
    return first && first->kind == PLACE_FILE && first->stamp ? place_copy(first) : NULL;
}

/* Every part but the last has at least `least` bytes, which also bounds their number. */
static struct error *divide(struct upload *upload)
{
    struct journal *journal = remote_journal(upload->source->remote);
    const struct version *version = &upload->source->version;
    int64_t least = MAX(SMALLEST_PART, block_count(version->size / MOST_PARTS) * BLOCK_SIZE);
    journal_enter(journal);
    for (int64_t start = 0; start < version->size;) {
        int64_t left = version->size - start;
        g_autoptr(GArray) ahead = content_resolve(upload->source->content, version->id, start,
                                                  MIN(left, MAX(least, LARGEST_COPY)));
        if (!ahead)
            return journal_leave(
                journal, error_reclassify(error_plain(ERROR_VERSION_GONE), ERROR_RETRYABLE));
        const struct extent *next = layout_at(ahead, 0);
        struct part *part = g_new(struct part, 1);
        *part = (struct part){upload, upload->parts->len + 1, start, MIN(left, least),
                              NULL,   next->source_start};
        if (next->size >= part->size && (part->origin = copyable_place(journal, next->source)))
            part->size = next->size;
        g_ptr_array_add(upload->parts, part);
        start += part->size;
    }
    return journal_leave(journal, NULL);
}

struct error *multipart_is_checked(const struct version_source *source, bool *checked)
{
    struct store *store = remote_store(source->remote);
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func(part_free);
    TRY(divide(&(struct upload){.source = source, .parts = parts}));
    *checked = true;
    FOR_EACH(struct part, part, parts)
        *checked &= !part->origin;
    /* Some servers answer damage with an internal error, which must not hold the upload up. */
    if (*checked)
        log_error(LOG_INFO, store_try(store, STORE_CHECKS_PARTS));
    *checked &= store_proved(store, STORE_CHECKS_PARTS);
    return NULL;
}

static struct error *copy_part(const struct part *part, struct stamp *tag)
{
    struct store *store = remote_store(part->upload->source->remote);
    struct store_range range = {part->origin->path, item_of_place(part->origin).stamp,
                                part->origin_start, part->size};
    TRY(store->ops->upload_part(store, &part->upload->handle, part->number, NULL, &range, tag));
    version_source_count(part->upload->source, part->size);
    content_note_progress(part->upload->source->content);
    return NULL;
}

static struct error *send_part(void *context, G_GNUC_UNUSED unsigned attempt)
{
    const struct part *part = context;
    struct upload *upload = part->upload;
    struct store *store = remote_store(upload->source->remote);
    struct stamp *tag = &upload->tags[part->number - 1];
    if (part->origin) {
        /* If the server will not copy, or its object has changed, the cache may still have it. */
        AUTO_ERROR *error = copy_part(part, tag);
        if (!error || error_is(error, ERROR_RETRYABLE))
            return g_steal_pointer(&error);
    }
    AUTO_SOURCE slice;
    version_source_slice(upload->source, part->start, part->size, &slice);
    TRY(version_source_preload(&slice));
    return store->ops->upload_part(store, &upload->handle, part->number, &slice.source, NULL, tag);
}

static struct error *run_part(void *context, size_t index)
{
    const struct upload *upload = context;
    return retry_for_commit(upload->source->remote, send_part, upload->parts->pdata[index]);
}

static struct error *forget(struct journal *journal, const struct place *upload)
{
    journal_enter(journal);
    upload_forget(journal, upload->upload);
    return journal_leave(journal, NULL);
}

/* A copy of the store that is of the other kind has no uploads. */
struct error *multipart_abort(struct remote *remote, const struct place *upload)
{
    struct store *store = remote_store(remote);
    struct store_upload handle = {upload->target, upload->upload};
    if (store_has(store, STORE_OBJECTS))
        TRY(error_ignore(store->ops->upload_abort(store, &handle), ERROR_ABSENT));
    return forget(remote_journal(remote), upload);
}

struct error *multipart_send(const struct version_source *source, const char *target,
                             struct place *staged)
{
    struct journal *journal = remote_journal(source->remote);
    struct store *store = remote_store(source->remote);
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func(part_free);
    struct upload upload = {.source = source, .parts = parts};
    TRY(divide(&upload));
    TRY(store->ops->upload_begin(store, target, source->source.mtime, &staged->upload));
    staged->target = g_strdup(target);
    upload.handle = (struct store_upload){target, staged->upload};
    g_autofree struct stamp *tags = upload.tags = g_new0(struct stamp, parts->len);
    journal_enter(journal);
    upload_remember(journal, staged->upload, target);
    struct error *error = journal_leave(journal, NULL);
    error = error ? error : pool_for(remote_workers(source->remote), parts->len, run_part, &upload);
    if (error)
        return error_first(error, multipart_abort(source->remote, staged));
    GString *joined = g_string_new(NULL);
    for (unsigned i = 0; i < parts->len; i++)
        g_string_append_printf(joined, "%s%s", i ? " " : "", tags[i].text);
    staged->stamp = g_string_free(joined, FALSE);
    return NULL;
}

struct error *multipart_finish(struct store *store, const struct place *upload,
                               const struct store_item *expect, struct store_item *stored)
{
    g_auto(GStrv) words = g_strsplit(upload->stamp, " ", 10000);
    unsigned count = g_strv_length(words);
    g_autofree struct stamp *tags = g_new0(struct stamp, count + 1);
    for (unsigned i = 0; i < count; i++)
        g_strlcpy(tags[i].text, words[i], sizeof tags[i].text);
    TRY(store->ops->upload_finish(store, &(struct store_upload){upload->target, upload->upload},
                                  tags, count, expect, stored));
    if (count == 1)
        return NULL;
    struct store_item found;
    TRY(store->ops->stat(store, upload->target, &found));
    /* Under another stamp, somebody else has replaced it since. */
    if (found.size == upload->size || !g_str_equal(found.stamp.text, stored->stamp.text))
        return NULL;
    error_free(store->ops->remove(store, upload->target));
    return error_new(ERROR_DAMAGED, "the store has joined the parts to a file of another size");
}

struct error *multipart_upload(const struct version_source *source, const char *key,
                               struct store_item *stored)
{
    g_autoptr(place_t) upload = g_new0(struct place, 1);
    upload->size = source->version.size;
    TRY(multipart_send(source, key, upload));
    struct error *error = multipart_finish(remote_store(source->remote), upload, NULL, stored);
    if (error_is(error, ERROR_ABSENT))
        error_reclassify(error, ERROR_RETRYABLE);
    if (error)
        return error_first(error, multipart_abort(source->remote, upload));
    return forget(remote_journal(source->remote), upload);
}
