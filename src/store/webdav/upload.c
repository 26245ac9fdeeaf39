/* PUT, of a whole file or of a range at its end. */
#include <inttypes.h>

#include "base/text.h"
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

/* Nextcloud tells the hash of what it has received. OC-Checksum is of no use: it is only stored. */
static struct error *check_told_hash(struct store *store, const struct webdav_call *call)
{
    const char *told = http_header(&call->reply, "x-hash-sha256");
    const struct store_source *source = call->body;
    struct sha256 sent;
    if (!told || (!source->sha256 && !source->peek))
        return NULL;
    TRY(source->sha256 ? NULL : store_source_hash(store, source, NULL, &sent));
    if (g_ascii_strcasecmp(told, source->sha256 ?: sent.hex) == 0)
        return NULL;
    return error_new(ERROR_DAMAGED, "the server has received other bytes than were sent");
}

/* At offset 0 it replaces the file. A request that libcurl repeats writes the same bytes again. */
static struct error *put_at(struct store *store, const char *key, const struct store_source *source,
                            int64_t offset)
{
    g_autofree char *range = g_strdup_printf("Content-Range: bytes %" PRId64 "-%" PRId64 "/*",
                                             offset, offset + source->size - 1);
    AUTO_WEBDAV_CALL call = {STORE_PUT, "PUT", key, .headers = {offset ? range : "X-Hash: sha256"},
                             .body = source};
    if (!offset && webdav_has_habit(store, WEBDAV_PUT_MAKES_PARENTS))
        TRY(webdav_require_parent(store, key));
    struct error *error = webdav_perform(store, &call);
    error = webdav_absent_without_parent(store, &call, key, error);
    /* The parent was found, but another call may have made it only after the refusal. */
    if (error_is(error, ERROR_PERMANENT) && call.reply.status == 409) {
        error_free(error);
        error = webdav_perform(store, &call);
    }
    return error || offset ? error : check_told_hash(store, &call);
}

static struct error *try_range(struct store *store, const char *scratch, bool *works)
{
    struct store_source start = store_source_from_memory("ab", 2);
    struct store_source end = store_source_from_memory("c", 1);
    struct sha256 found;
    TRY(put_at(store, scratch, &start, 0));
    struct error *error = put_at(store, scratch, &end, start.size);
    if (error)
        return error_is(error, ERROR_STORE_FULL) ? error : error_ignore(error, ERROR_PERMANENT);
    TRY(hash_on_store(store, scratch, &found));
    *works = g_str_equal(found.hex, sha256_of("abc", 3).hex);
    return NULL;
}

/* A server that ignores Content-Range would replace the file with its end, so it is first tried on
 * a scratch file. */
static struct error *require_ranges(struct store *store)
{
    struct webdav_store *dav = webdav_of(store);
    if (dav->writes_ranges == WEBDAV_NOT_TRIED) {
        g_autofree char *scratch = store_scratch_key(store, "");
        bool works = false;
        struct error *error = try_range(store, scratch, &works);
        error_free(webdav_remove(store, scratch));
        TRY(error);
        dav->writes_ranges = works ? WEBDAV_YES : WEBDAV_NO;
    }
    if (dav->writes_ranges == WEBDAV_YES)
        return NULL;
    return error_new(ERROR_UNSUPPORTED, "the server cannot append (PUT with Content-Range)");
}

/* For a body that is too large. Takes the refusal, and returns NULL if pieces may do. */
static struct error *require_pieces(struct store *store, int64_t size, struct error *refusal)
{
    AUTO_ERROR *too_large = refusal;
    AUTO_ERROR *error = size > SMALLEST_PIECE ? require_ranges(store) : NULL;
    if (size > SMALLEST_PIECE && !error_is(error, ERROR_UNSUPPORTED))
        return g_steal_pointer(&error);
    g_autofree char *amount = text_size(size);
    return error_new(ERROR_TOO_LARGE,
                     "the server takes no request of %s (%s): raise its limit, which is "
                     "client_max_body_size in nginx, server.max-request-size in lighttpd and "
                     "LimitRequestBody in Apache",
                     amount, too_large->message);
}

/* The caller of a put takes it for one piece, and so goes by its size. A source with neither a hash
 * nor peek is the start of a growing file, which the caller reads back. */
static struct error *read_back_pieces(struct store *store, const char *key,
                                      const struct store_source *source)
{
    struct sha256 sent, found;
    if (!source->sha256 && !source->peek)
        return NULL;
    TRY(source->sha256 ? NULL : store_source_hash(store, source, NULL, &sent));
    TRY(hash_on_store(store, key, &found));
    if (g_str_equal(found.hex, source->sha256 ?: sent.hex))
        return NULL;
    return error_new(ERROR_DAMAGED,
                     "the server has joined the pieces wrongly: raise its limit on a request");
}

/* Servers limit the size of a request, Apache to 1 GiB. What is refused goes in smaller pieces. */
static struct error *put_in_pieces(struct store *store, const char *key,
                                   const struct store_source *source, int64_t offset)
{
    struct piece piece = {.whole = source};
    for (int64_t largest = webdav_of(store)->largest_body;;) {
        struct store_source part = {.read = read_piece,
                                    .context = &piece,
                                    .size = MIN(source->size - piece.start, largest)};
        struct error *error =
            put_at(store, key, part.size < source->size ? &part : source, offset + piece.start);
        if (error_is(error, ERROR_TOO_LARGE)) {
            TRY(require_pieces(store, part.size, error));
            largest = part.size / 2;
            continue;
        }
        TRY(error);
        if (largest < webdav_of(store)->largest_body)
            webdav_of(store)->largest_body = largest;
        if ((piece.start += part.size) == source->size)
            return !offset && part.size < source->size ? read_back_pieces(store, key, source)
                                                       : NULL;
    }
}

struct error *webdav_put(struct store *store, const char *key, const struct store_source *source,
                         G_GNUC_UNUSED const struct store_item *expect, struct store_item *stored)
{
    TRY(put_in_pieces(store, key, source, 0));
    return stored ? webdav_stat(store, key, stored) : NULL;
}

struct error *webdav_append(struct store *store, const char *key, const struct store_source *source,
                            struct store_item *stored)
{
    struct store_item item;
    TRY(error_ignore(webdav_stat(store, key, &item), ERROR_ABSENT));
    if (item.type != STORE_FILE && item.type != STORE_NOTHING)
        return error_new(ERROR_IS_DIRECTORY, "it is not a regular file");
    if (item.size && source->size)
        TRY(require_ranges(store));
    if (!item.size || source->size)
        TRY(put_in_pieces(store, key, source, item.size));
    return stored ? webdav_stat(store, key, stored) : NULL;
}
