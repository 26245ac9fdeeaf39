#include "publish/multipart.h"

#include "base/log.h"
#include "base/scope.h"
#include "content/layout.h"
#include "remote/retry.h"

#define MOST_PARTS 9000

struct part {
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

/* Every part but the last has one size, as R2 demands. One that lies in a single object is copied.
 */
static struct error *divide(const struct version_source *source, GPtrArray *parts)
{
    struct journal *journal = source->parts->journal;
    const struct version *version = &source->version;
    int64_t part_size = store_part_size(version->size, MOST_PARTS);
    journal_enter(journal);
    for (int64_t start = 0; start < version->size;) {
        int64_t size = MIN(version->size - start, part_size);
        g_autoptr(GArray) ahead = content_resolve(source->parts->content, version->id, start, size);
        if (!ahead)
            return journal_leave(
                journal, error_reclassify(error_plain(ERROR_VERSION_GONE), ERROR_RETRYABLE));
        const struct extent *next = layout_at(ahead, 0);
        struct part *part = NEW(struct part, start, size, NULL, next->source_start);
        if (next->size == size)
            part->origin = copyable_place(journal, next->source);
        g_ptr_array_add(parts, part);
        start += part->size;
    }
    return journal_leave(journal, NULL);
}

struct error *multipart_is_checked(const struct version_source *source, bool *checked)
{
    struct store *store = source->parts->store;
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func(part_free);
    TRY(divide(source, parts));
    *checked = true;
    FOR_EACH(struct part, part, parts)
        *checked &= !part->origin;
    /* Some servers answer damage with an internal error, which must not hold the upload up. */
    if (*checked)
        log_error(LOG_INFO, store_try(store, STORE_CHECKS_PARTS));
    *checked &= store_proved(store, STORE_CHECKS_PARTS);
    return NULL;
}

static struct error *try_part(const struct upload *upload, unsigned index)
{
    const struct publish_parts *parts = upload->source->parts;
    const struct part *part = upload->parts->pdata[index];
    struct store *store = parts->store;
    struct stamp *tag = &upload->tags[index];
    if (part->origin) {
        struct store_range range = {part->origin->path, item_of_place(part->origin).stamp,
                                    part->origin_start, part->size};
        AUTO_ERROR *error =
            store->ops->upload_part(store, &upload->handle, index + 1, NULL, &range, tag);
        if (!error) {
            parts->progress->bytes_sent += part->size;
            content_note_progress(parts->content);
        }
        /* If the server will not copy, or its object has changed, the cache may still have it. */
        if (!error || error_is(error, ERROR_RETRYABLE))
            return g_steal_pointer(&error);
    }
    AUTO_SOURCE slice;
    version_source_slice(upload->source, part->start, part->size, &slice);
    TRY(version_source_preload(&slice));
    return store->ops->upload_part(store, &upload->handle, index + 1, &slice.source, NULL, tag);
}

static struct error *send_part(void *context, size_t index)
{
    const struct upload *upload = context;
    struct retry retry = {upload->source->parts->remote, .kind = RETRY_FOR_COMMIT};
    while (retry_next(&retry))
        retry.error = try_part(upload, index);
    return retry.error;
}

static struct error *forget(struct journal *journal, const struct place *upload)
{
    journal_enter(journal);
    upload_forget(journal, upload->upload);
    return journal_leave(journal, NULL);
}

/* A copy of the store that is of the other kind has no uploads. */
struct error *multipart_abort(const struct publish_parts *parts, const struct place *upload)
{
    struct store_upload handle = {upload->target, upload->upload};
    if (store_has(parts->store, STORE_OBJECTS))
        TRY(error_ignore(parts->store->ops->upload_abort(parts->store, &handle), ERROR_ABSENT));
    return forget(parts->journal, upload);
}

struct error *multipart_send(const struct version_source *source, const char *target,
                             struct place *staged)
{
    struct journal *journal = source->parts->journal;
    struct store *store = source->parts->store;
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func(part_free);
    TRY(divide(source, parts));
    TRY(store->ops->upload_begin(store, target, source->source.mtime, &staged->upload));
    staged->target = g_strdup(target);
    g_autofree struct stamp *tags = g_new0(struct stamp, parts->len);
    struct upload upload = {source, {target, staged->upload}, parts, tags};
    journal_enter(journal);
    upload_remember(journal, staged->upload, target);
    struct error *error = journal_leave(journal, NULL);
    error = error ?: pool_for(source->parts->remote->workers, parts->len, send_part, &upload);
    if (error)
        return error_first(error, multipart_abort(source->parts, staged));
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
    struct error *error = multipart_finish(source->parts->store, upload, NULL, stored);
    if (error_is(error, ERROR_ABSENT))
        error_reclassify(error, ERROR_RETRYABLE);
    if (error)
        return error_first(error, multipart_abort(source->parts, upload));
    return forget(source->parts->journal, upload);
}
