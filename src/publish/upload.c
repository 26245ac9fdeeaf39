#include "publish/upload.h"

#include "content/readback.h"
#include "publish/multipart.h"
#include "remote/records.h"

static struct error *send_whole(const struct version_source *source, const char *key,
                                struct store_item *stored)
{
    AUTO_SOURCE whole;
    version_source_slice(source, 0, source->version.size, &whole);
    TRY(source->version.size <= PRELOAD_SIZE ? version_source_preload(&whole) : NULL);
    return put_hidden(source->parts->store, key, &whole.source, stored);
}

/* The checksums of the blocks find damage as well as the SHA-256 does, and cost far less. */
static struct error *read_back_whole(const struct version_source *source, const char *key)
{
    return read_back_upload(source->parts->content, key, source->sums, source->version.size,
                            source->wants_readback ? source->source.sha256 : NULL);
}

struct error *upload_rest(const struct version_source *source, const char *key, int64_t start,
                          struct store_item *stored)
{
    struct store *store = source->parts->store;
    do {
        int64_t size = source->version.size - start;
        bool fetches;
        AUTO_SOURCE rest;
        version_source_slice(source, start, size, &rest);
        TRY(version_source_may_fetch(&rest, &fetches));
        AUTO_SOURCE chunk;
        version_source_slice(source, start, fetches ? MIN(size, PRELOAD_SIZE) : size, &chunk);
        TRY(version_source_preload(&chunk));
        TRY(start ? store->ops->append(store, key, &chunk.source, stored)
                  : put_hidden(store, key, &chunk.source, stored));
        start += chunk.source.size;
        if (stored->size != start)
            return error_new(ERROR_DAMAGED, "the store kept only a part of %s", key);
    } while (start < source->version.size);
    return read_back_whole(source, key);
}

/* Bytes that must be fetched first go in chunks, so that no upload waits for a download. */
struct error *upload_file(const struct version_source *source, const char *key,
                          struct store_item *stored, bool *was_read)
{
    struct store *store = source->parts->store;
    bool in_chunks = false;
    if (source->version.size > PRELOAD_SIZE)
        TRY(version_source_may_fetch(source, &in_chunks));
    TRY(in_chunks ? store_try(store, STORE_APPENDS) : NULL);
    if (in_chunks && store_has(store, STORE_APPENDS)) {
        struct error *error = upload_rest(source, key, 0, stored);
        *was_read = true;
        if (!error || error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_STORE_FULL) ||
            stored->type != STORE_FILE)
            return error;
        error_free(error);
    }
    *was_read = source->needs_readback;
    TRY(send_whole(source, key, stored));
    return *was_read ? read_back_whole(source, key) : NULL;
}

struct error *upload_object(const struct version_source *source, const char *key,
                            bool parts_checked, struct store_item *stored)
{
    TRY((source->version.size > PRELOAD_SIZE ? multipart_upload : send_whole)(source, key, stored));
    return !parts_checked || source->needs_readback ? read_back_whole(source, key) : NULL;
}
