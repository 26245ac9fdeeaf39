#include "publish/upload.h"

#include "content/stager.h"
#include "journal/uploads.h"
#include "publish/resume.h"
#include "remote/records.h"

/* Where an interrupted request leaves nothing, it loses this much at most. */
#define CHUNK_SIZE (32 * MIB)

char *upload_new_name(const struct publish_parts *parts)
{
    g_autofree char *name = random_name();
    return g_strconcat(STORE_STAGE "/", parts->remote->writer, "-", name, NULL);
}

struct error *upload_whole(const struct version_source *source, const char *name,
                           struct store_item *stored)
{
    {
        AUTO_SOURCE whole;
        version_source_slice(source, 0, source->version.size, &whole);
        TRY(source->version.size <= PRELOAD_SIZE ? version_source_preload(&whole) : NULL);
        TRY(put_hidden(source->parts->store, name, &whole.source, stored));
    }
    return source->needs_readback ? version_source_read_back(source, name) : NULL;
}

/* Bytes that must be fetched first go in small chunks, so that no upload waits for a download. */
static struct error *send_chunk(const struct version_source *source, const char *name,
                                int64_t start, int64_t most, struct store_item *stored)
{
    struct store *store = source->parts->store;
    int64_t size = MIN(source->version.size - start, most);
    bool fetches;
    AUTO_SOURCE rest;
    version_source_slice(source, start, size, &rest);
    TRY(version_source_may_fetch(&rest, &fetches));
    AUTO_SOURCE chunk;
    version_source_slice(source, start, fetches ? MIN(size, PRELOAD_SIZE) : size, &chunk);
    TRY(version_source_preload(&chunk));
    TRY(start ? store->ops->append(store, name, &chunk.source, stored)
              : put_hidden(store, name, &chunk.source, stored));
    return stored->size == start + chunk.source.size
               ? NULL
               : error_new(ERROR_DAMAGED, "the store kept only a part of %s", name);
}

/* Even with nothing left to send, a request makes the file last and gives it its time. */
static struct error *send_from(const struct version_source *source, const char *name, int64_t start,
                               struct store_item *stored)
{
    bool puts_whole = store_has(source->parts->store, STORE_PUTS_WHOLE);
    do {
        TRY(send_chunk(source, name, start, puts_whole || !start ? CHUNK_SIZE : INT64_MAX, stored));
        start = stored->size;
    } while (start < source->version.size);
    return version_source_read_back(source, name);
}

/* Where nothing can be appended, only an upload that has arrived whole is of use. One that the
 * store would have to flush is not, since nobody has heard whether that worked. */
static struct error *adopt_whole(const struct version_source *source, const char *name,
                                 int64_t size, struct store_item *stored)
{
    struct store *store = source->parts->store;
    if (size < source->version.size || store->ops->flush)
        return error_new(ERROR_UNSUPPORTED, "the store cannot append");
    TRY(version_source_read_back(source, name));
    if (source->source.mtime && store_has(store, STORE_SETS_TIME))
        TRY(error_ignore(store->ops->set_time(store, name, source->source.mtime), ERROR_PERMANENT));
    return store->ops->stat(store, name, stored);
}

struct error *upload_rest(const struct version_source *source, const char *name,
                          int64_t acknowledged, struct store_item *stored)
{
    struct store *store = source->parts->store;
    int64_t start;
    struct store_item after;
    TRY(stager_find_end(store, name, acknowledged, source->version.size, &start));
    TRY(resume_try(source->parts, name, start));
    TRY(store_try(store, STORE_APPENDS));
    TRY(store_has(store, STORE_APPENDS) ? send_from(source, name, start, stored)
                                        : adopt_whole(source, name, start, stored));
    source->parts->progress->bytes_sent += start;
    if (start == acknowledged)
        return NULL;
    TRY(store->ops->stat(store, name, &after));
    return after.size == stored->size
               ? NULL
               : error_new(ERROR_DAMAGED, "an earlier request has added to %s", name);
}

static struct error *begin(const struct version_source *source, const char *name, bool in_chunks,
                           struct store_item *stored, bool *was_read)
{
    struct store *store = source->parts->store;
    journal_enter_briefly(source->parts->journal);
    upload_remember_file(source->parts->journal, name, source->version.id);
    TRY(journal_leave(source->parts->journal, NULL));
    if (!in_chunks && source->version.size > PRELOAD_SIZE)
        TRY(version_source_may_fetch(source, &in_chunks));
    TRY(in_chunks ? store_try(store, STORE_APPENDS) : NULL);
    if (in_chunks && store_has(store, STORE_APPENDS)) {
        *stored = (struct store_item){.type = STORE_NOTHING};
        struct error *error = send_from(source, name, 0, stored);
        *was_read = true;
        if (!upload_may_start_again(error) || stored->type != STORE_FILE)
            return error;
        error_free(error);
    }
    *was_read = source->needs_readback;
    return upload_whole(source, name, stored);
}

struct error *upload_file(const struct version_source *source, char **name, int64_t acknowledged,
                          struct store_item *stored, bool *was_read)
{
    *was_read = source->needs_readback;
    if (source->version.size < STREAM_STEP)
        return upload_whole(source, *name, stored);
    bool keeps_nothing = store_has(source->parts->store, STORE_PUTS_WHOLE);
    g_autoptr(place_t) begun = NULL;
    TRY(resume_find(source->parts, *name, &begun));
    if (begun) {
        AUTO_ERROR *error = upload_rest(source, *name, acknowledged, stored);
        *was_read = true;
        if (!upload_may_start_again(error))
            return g_steal_pointer(&error);
        keeps_nothing = error_is(error, ERROR_ABSENT); /* else appending may be what fails */
        TRY(resume_give_up(source->parts, *name, error));
        g_free(*name);
        *name = upload_new_name(source->parts);
    }
    return begin(source, *name, keeps_nothing && source->version.size > CHUNK_SIZE, stored,
                 was_read);
}
