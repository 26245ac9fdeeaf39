#include "publish/multipart.h"

#include "base/log.h"
#include "base/scope.h"
#include "content/layout.h"
#include "journal/uploads.h"
#include "publish/resume.h"
#include "publish/upload.h"
#include "remote/retry.h"

#define MOST_PARTS 9000

struct part {
    int64_t start, size;
    struct place *origin; /* NULL for a part that is sent from here */
    int64_t origin_start;
    struct stamp tag; /* empty until the store has acknowledged it */
};

struct upload {
    const struct version_source *source;
    GPtrArray *parts;
    struct place *row; /* NULL until it has begun */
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
        struct part *part = NEW(struct part, start, size, .origin_start = next->source_start);
        if (next->size == size)
            part->origin = copyable_place(journal, next->source);
        g_ptr_array_add(parts, part);
        start += part->size;
    }
    return journal_leave(journal, NULL);
}

/* Whether the store would check each part against its hash. It does not for parts that it copies.
 * Some servers answer the trial with an internal error, which must not hold the upload up. Nor does
 * one that an outage has ended undo what was proved for this very upload. */
static bool will_be_checked(const struct upload *upload)
{
    struct store *store = upload->source->parts->store;
    FOR_EACH(struct part, part, upload->parts)
        if (part->origin)
            return false;
    log_error(LOG_INFO, store_try(store, STORE_CHECKS_PARTS));
    return upload->row ? upload->row->hash_checked && !store_disproved(store, STORE_CHECKS_PARTS)
                       : store_proved(store, STORE_CHECKS_PARTS);
}

static struct error *try_part(const struct upload *upload, unsigned index, struct stamp *tag)
{
    const struct publish_parts *parts = upload->source->parts;
    const struct part *part = upload->parts->pdata[index];
    struct store *store = parts->store;
    struct store_upload handle = {upload->row->target, upload->row->upload};
    TRY(need_check(upload->source->need));
    if (part->origin) {
        struct store_range range = {part->origin->path, item_of_place(part->origin).stamp,
                                    part->origin_start, part->size};
        AUTO_ERROR *error = store->ops->upload_part(store, &handle, index + 1, NULL, &range, tag);
        if (!error) {
            parts->progress->bytes_sent += part->size;
            content_note_effort(parts->content);
        }
        /* If the server will not copy, or its object has changed, the cache may still have it. */
        if (!error || error_is(error, ERROR_RETRYABLE))
            return g_steal_pointer(&error);
    }
    AUTO_SOURCE slice;
    version_source_slice(upload->source, part->start, part->size, &slice);
    TRY(version_source_preload(&slice));
    return store->ops->upload_part(store, &handle, index + 1, &slice.source, NULL, tag);
}

static struct error *send_part(void *context, size_t index)
{
    const struct upload *upload = context;
    const struct publish_parts *parts = upload->source->parts;
    struct part *part = upload->parts->pdata[index];
    if (*part->tag.text) {
        parts->progress->bytes_sent += part->size;
        return NULL;
    }
    struct retry retry = {parts->remote, .kind = RETRY_FOR_COMMIT};
    while (retry_next(&retry))
        retry.error = try_part(upload, index, &part->tag);
    TRY(retry.error);
    journal_enter_briefly(parts->journal);
    upload_note_part(parts->journal, upload->row->upload, index + 1, part->tag.text);
    return journal_leave(parts->journal, NULL);
}

static char *join_tags(const GPtrArray *parts)
{
    GString *joined = g_string_new(NULL);
    FOR_EACH(struct part, part, parts)
        g_string_append_printf(joined, "%s%s", joined->len ? " " : "", part->tag.text);
    return g_string_free(joined, FALSE);
}

/* If the upload is gone and its name is there, an earlier try has finished it. */
static struct error *finish_in_staging(const struct upload *upload, struct place *staged)
{
    const struct version_source *source = upload->source;
    struct store *store = source->parts->store;
    struct store_item stored;
    AUTO_ERROR *error = multipart_finish(store, upload->row, NULL, &stored);
    if (error && !error_is(error, ERROR_ABSENT))
        return g_steal_pointer(&error);
    TRY(error ? store_look(store, staged->path, &stored) : NULL);
    if (error && stored.size != staged->size)
        return g_steal_pointer(&error);
    if (error || !upload->row->hash_checked || source->needs_readback)
        TRY(version_source_read_back(source, staged->path));
    staged->stamp = g_strdup(stored.stamp.text);
    return NULL;
}

static struct error *send_rest(struct upload *upload, struct place *staged)
{
    struct place *row = upload->row;
    TRY(pool_for(upload->source->parts->remote->workers, upload->parts->len, send_part, upload));
    row->size = staged->size;
    row->stamp = join_tags(upload->parts);
    if (g_str_equal(row->target, staged->path))
        return finish_in_staging(upload, staged);
    staged->kind = PLACE_UPLOAD;
    staged->upload = g_strdup(row->upload);
    staged->target = g_strdup(row->target);
    staged->stamp = g_strdup(row->stamp);
    return NULL;
}

/* The tags are those of this version's bytes, and the store joins only the parts that have them. */
static struct error *go_on(struct upload *upload, const char *real_name, struct place *staged)
{
    struct journal *journal = upload->source->parts->journal;
    struct place *row = upload->row;
    int64_t acknowledged = 0;
    if (!row->upload)
        return error_new(ERROR_UNSUPPORTED, "it was begun on a store of the other kind");
    row->hash_checked = will_be_checked(upload);
    if (!g_str_equal(row->target, staged->path) &&
        !(row->hash_checked && g_strcmp0(row->target, real_name) == 0))
        return error_new(ERROR_CANCELLED, "it can no longer be finished as /%s", row->target);
    journal_enter(journal);
    upload_remember(journal, row);
    for (unsigned i = 0; i < upload->parts->len; i++) {
        struct stamp *tag = &((struct part *)upload->parts->pdata[i])->tag;
        g_autofree char *known = upload_part_tag(journal, row->upload, i + 1);
        g_strlcpy(tag->text, known ?: "", sizeof tag->text);
        acknowledged += known != NULL;
    }
    TRY(journal_leave(journal, NULL));
    return resume_try(upload->source->parts, staged->path, acknowledged)
               ?: send_rest(upload, staged);
}

static struct error *send_whole(const struct version_source *source, struct place *staged)
{
    struct store_item stored;
    TRY(upload_whole(source, staged->path, &stored));
    staged->stamp = g_strdup(stored.stamp.text);
    return NULL;
}

static struct error *begin(struct upload *upload, const char *real_name, struct place *staged)
{
    const struct publish_parts *parts = upload->source->parts;
    bool checked = will_be_checked(upload);
    if (staged->size <= PRELOAD_SIZE && !checked)
        return send_whole(upload->source, staged);
    struct place *row = upload->row = place_copy(
        &(struct place){.path = staged->path,
                        .version = staged->version,
                        .target = real_name && checked ? (char *)real_name : staged->path,
                        .hash_checked = checked});
    TRY(parts->store->ops->upload_begin(parts->store, row->target, upload->source->source.mtime,
                                        &row->upload));
    journal_enter(parts->journal);
    upload_remember(parts->journal, row);
    struct error *error = journal_leave(parts->journal, NULL);
    if (error)
        return error_first(error, multipart_abort(parts, row));
    /* Parts that a power cut has made it forget would take room for ever. */
    TRY(upload->parts->len > 1 ? content_flush(parts->content) : NULL);
    return send_rest(upload, staged);
}

/* Takes the row, which is NULL for a new upload. */
static struct error *run(const struct version_source *source, struct place *row,
                         const char *real_name, struct place *staged)
{
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func(part_free);
    struct upload upload = {source, parts, row};
    struct error *error =
        divide(source, parts) ?: (row ? go_on : begin)(&upload, real_name, staged);
    place_free(upload.row);
    return error;
}

struct error *multipart_stage(const struct version_source *source, const char *real_name,
                              struct place *staged)
{
    g_autoptr(place_t) begun = NULL;
    /* A copy from staging spares an outside writer's file, and can be repeated if it breaks off. */
    if (store_has(source->parts->store, STORE_JOINS_BLINDLY | STORE_WRITES_IN_PLACE))
        real_name = NULL;
    TRY(resume_find(source->parts, staged->path, &begun));
    if (begun) {
        AUTO_ERROR *error = run(source, g_steal_pointer(&begun), real_name, staged);
        if (!upload_may_start_again(error))
            return g_steal_pointer(&error);
        TRY(resume_give_up(source->parts, staged->path, error));
    }
    return real_name || staged->size > PRELOAD_SIZE ? run(source, NULL, real_name, staged)
                                                    : send_whole(source, staged);
}

/* A copy of the store that is of the other kind has no uploads. */
struct error *multipart_abort(const struct publish_parts *parts, const struct place *upload)
{
    struct store_upload handle = {upload->target, upload->upload};
    if (store_has(parts->store, STORE_OBJECTS))
        TRY(error_ignore(parts->store->ops->upload_abort(parts->store, &handle), ERROR_ABSENT));
    journal_enter(parts->journal);
    upload_forget(parts->journal, upload);
    return journal_leave(parts->journal, NULL);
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
