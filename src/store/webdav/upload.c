/* PUT, of a whole file or of a range at its end. */
#include <inttypes.h>

#include "store/webdav/operations.h"

#define SMALLEST_PIECE (256 * KIB)

struct piece {
    const struct store_source *whole;
    int64_t start;
};

static struct error *read_piece(void *context, void *buffer, size_t size, int64_t offset)
{
    const struct piece *piece = context;
    return piece->whole->read(piece->whole->context, buffer, size, piece->start + offset);
}

/* At offset 0 it replaces the file. A request that libcurl repeats writes the same bytes again. */
static struct error *put_at(struct webdav_store *dav, const char *key,
                            const struct store_source *source, int64_t offset, bool *too_large)
{
    g_autofree char *range = g_strdup_printf("Content-Range: bytes %" PRId64 "-%" PRId64 "/*",
                                             offset, offset + source->size - 1);
    AUTO_WEBDAV_CALL call = {
        .method = "PUT", .key = key, .headers = {offset ? range : NULL}, .body = source};
    struct error *error = webdav_perform(dav, &call);
    error = webdav_absent_without_parent(dav, &call, key, error);
    /* The parent was found, but another call may have made it only after the refusal. */
    if (error_is(error, ERROR_PERMANENT) && call.reply.status == 409) {
        error_free(error);
        error = webdav_perform(dav, &call);
    }
    *too_large = call.reply.status == 413;
    return error;
}

static struct error *try_range(struct webdav_store *dav, const char *scratch, bool *works)
{
    struct store_source start = store_source_from_memory("ab", 2);
    struct store_source end = store_source_from_memory("c", 1);
    struct sha256 found;
    bool too_large;
    TRY(put_at(dav, scratch, &start, 0, &too_large));
    struct error *error = put_at(dav, scratch, &end, start.size, &too_large);
    if (error)
        return error_is(error, ERROR_STORE_FULL) ? error : error_ignore(error, ERROR_PERMANENT);
    TRY(hash_on_store(&dav->store, scratch, &found));
    *works = g_str_equal(found.hex, sha256_of("abc", 3).hex);
    return NULL;
}

/* A server that ignores Content-Range would replace the file with its end, so it is first tried on
 * a scratch file. */
static struct error *require_ranges(struct webdav_store *dav)
{
    if (dav->writes_ranges == WEBDAV_NOT_TRIED) {
        g_autofree char *scratch = store_scratch_key(&dav->store, "");
        bool works = false;
        struct error *error = try_range(dav, scratch, &works);
        error_free(webdav_remove(dav, scratch));
        TRY(error);
        dav->writes_ranges = works ? WEBDAV_YES : WEBDAV_NO;
    }
    if (dav->writes_ranges == WEBDAV_YES)
        return NULL;
    return error_new(ERROR_UNSUPPORTED,
                     "the server cannot append (PUT with Content-Range), so a file must fit into "
                     "one request and into the cache: raise the server's limit or cache_size=");
}

static struct error *hash_source(const struct store *store, const struct store_source *source,
                                 struct sha256 *hash)
{
    EVP_MD_CTX *state = sha256_begin();
    struct error *error =
        store_source_peek(store, source, &(struct store_sink){store_add_to_hash, state});
    *hash = sha256_end(state);
    return error;
}

/* The caller of a put takes it for one piece, and so goes by its size. A source with neither a hash
 * nor peek is the start of a growing file, which the caller reads back. */
static struct error *read_back_pieces(struct webdav_store *dav, const char *key,
                                      const struct store_source *source)
{
    struct sha256 sent, found;
    if (!source->sha256 && !source->peek)
        return NULL;
    TRY(source->sha256 ? NULL : hash_source(&dav->store, source, &sent));
    TRY(hash_on_store(&dav->store, key, &found));
    if (g_str_equal(found.hex, source->sha256 ?: sent.hex))
        return NULL;
    return error_new(ERROR_DAMAGED,
                     "the server has joined the pieces wrongly: raise its limit on a request");
}

/* Servers limit the size of a request, Apache to 1 GiB. What is refused goes in smaller pieces. */
static struct error *put_in_pieces(struct webdav_store *dav, const char *key,
                                   const struct store_source *source, int64_t offset)
{
    struct piece piece = {.whole = source};
    for (int64_t largest = dav->largest_body;;) {
        struct store_source part = {.read = read_piece,
                                    .context = &piece,
                                    .size = MIN(source->size - piece.start, largest)};
        bool too_large;
        struct error *error = put_at(dav, key, &part, offset + piece.start, &too_large);
        if (too_large && part.size > SMALLEST_PIECE) {
            AUTO_ERROR *refusal = error;
            TRY(error_wrap(require_ranges(dav), "%s", refusal->message));
            largest = part.size / 2;
            continue;
        }
        TRY(error);
        if (largest < dav->largest_body)
            dav->largest_body = largest;
        if ((piece.start += part.size) == source->size)
            return !offset && part.size < source->size ? read_back_pieces(dav, key, source) : NULL;
    }
}

struct error *webdav_put(struct webdav_store *dav, const char *key,
                         const struct store_source *source)
{
    return put_in_pieces(dav, key, source, 0);
}

struct error *webdav_append(struct webdav_store *dav, const char *key,
                            const struct store_source *source)
{
    struct store_item item;
    TRY(error_ignore(webdav_stat(dav, key, &item), ERROR_ABSENT));
    if (item.type != STORE_FILE && item.type != STORE_NOTHING)
        return error_new(ERROR_IS_DIRECTORY, "it is not a regular file");
    if (item.size && !source->size)
        return NULL;
    if (item.size)
        TRY(require_ranges(dav));
    return put_in_pieces(dav, key, source, item.size);
}
