/* HEAD and GET. */
#include "store/s3/operations.h"
#include "store/s3/refusals.h"

/* The context is the item to describe, or NULL. */
static struct error *check_head(const struct http_download *download,
                                const struct http_reply *reply, int64_t *length)
{
    struct store_item unwanted;
    struct http_extent extent;
    /* SeaweedFS answers for a directory as for an empty object whose ETag is empty too. */
    if (g_strcmp0(http_header(reply, "etag"), "\"\"") == 0 && http_extent(reply, &extent) &&
        !extent.total)
        return error_new(ERROR_ABSENT, "the key is a directory");
    if (s3_reply_is_unpacked(reply))
        return error_new(ERROR_PROTOCOL, "the server does not send the object as it is stored");
    TRY(s3_describe(reply, download->context ?: &unwanted, &extent));
    return http_check_range(download, extent, length);
}

/* Some servers unpack a gzipped object unless the request accepts gzip. Accepting it from the start
 * would invite a proxy to pack any other object, and those bytes would pass for the file's. */
static struct error *perform_as_stored(struct s3_store *s3, struct s3_call *call)
{
    struct error *error = s3_perform(s3, call);
    if (call->accepts_gzip || !s3_reply_is_unpacked(&call->reply))
        return error;
    error_free(error);
    call->accepts_gzip = true;
    return s3_perform(s3, call);
}

static struct error *head(struct s3_store *s3, struct s3_call *call, struct store_item *item)
{
    AUTO_ERROR *error = perform_as_stored(s3, call);
    const char *minio_code = http_header(&call->reply, "x-minio-error-code");
    if (call->reply.status == 404 && (!minio_code || g_str_equal(minio_code, "NoSuchKey")))
        return error_new(ERROR_ABSENT, "HEAD %s: no such key", call->key);
    return error ? g_steal_pointer(&error)
                 : s3_describe(&call->reply, item, &(struct http_extent){0});
}

struct error *s3_head(struct s3_store *s3, struct s3_call *call, struct store_item *item)
{
    call->kind = STORE_STAT;
    call->method = "HEAD";
    struct error *error = head(s3, call, item);
    int status = call->reply.status;
    if (error_is(error, ERROR_ABSENT) || (status != 400 && status != 403 && status != 404))
        return error;
    error_free(error);
    TRY(status == 403 && s3->quirks.denies_missing_keys ? s3_check_listed(s3, call->key) : NULL);
    /* The reply to HEAD has no body. A GET brings the server's words, and the right region. */
    TRY(s3_get(&s3->store, call->key, 0, 1, &store_nowhere, NULL));
    return head(s3, call, item);
}

struct error *s3_stat(struct store *store, const char *key, struct store_item *item)
{
    AUTO_CALL call = {.key = key};
    return s3_head(s3_of(store), &call, item);
}

struct error *s3_get(struct store *store, const char *key, int64_t offset, int64_t size,
                     const struct store_sink *sink, struct store_item *seen)
{
    if (size == 0)
        return s3_stat(store, key, seen ?: &(struct store_item){0});
    struct http_download download = {check_head, seen, sink, offset, size};
    AUTO_CALL call = {STORE_GET, "GET", key, .download = &download};
    g_autofree char *range = http_range(&download);
    if (range)
        request_header(&call.headers, "%s", range);
    struct error *error = perform_as_stored(s3_of(store), &call);
    if (!range || call.reply.status != 416)
        return s3_explain_refusal(s3_of(store), &call, key, error);
    /* The range starts past the object's end. */
    TRY(error_ignore(error, ERROR_PERMANENT));
    TRY(seen ? s3_stat(store, key, seen) : NULL);
    return seen && seen->size > offset ? store_changed_while_read() : NULL;
}
