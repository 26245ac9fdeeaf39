/* HEAD and GET. */
#include "store/s3/operations.h"

struct download {
    int64_t offset, size;
    struct store_item *seen;
    const struct store_sink *sink;
};

static struct error *check_headers(void *context, const struct http_reply *reply, int64_t *length)
{
    struct download *download = context;
    struct store_item item;
    struct http_extent extent;
    /* SeaweedFS answers for a directory as for an empty object whose ETag is empty too. */
    if (g_strcmp0(http_header(reply, "etag"), "\"\"") == 0 && http_extent(reply, &extent) &&
        !extent.total)
        return error_new(ERROR_ABSENT, "the key is a directory");
    TRY(s3_describe(reply, &item, &extent));
    int64_t rest = MAX(extent.total - download->offset, 0);
    int64_t wanted = download->size < 0 ? rest : MIN(download->size, rest);
    if (extent.size != wanted || (wanted && extent.offset != download->offset))
        return error_new(ERROR_PROTOCOL,
                         "the server sent other bytes than the range that was asked for");
    *length = wanted;
    if (download->seen)
        *download->seen = item;
    return NULL;
}

/* `beyond` is set, without an error, if the range starts past the object's end. */
static struct error *fetch(struct s3_store *s3, const char *key, struct download *download,
                           bool *beyond)
{
    struct http_download target = {.begin = check_headers,
                                   .context = download,
                                   .sink = download->sink,
                                   .size = download->size};
    AUTO_CALL call = {.kind = STORE_GET, .method = "GET", .key = key, .download = &target};
    g_autofree char *range = http_range(download->offset, download->size);
    if (range)
        s3_call_header(&call, "%s", range);
    struct error *error = s3_perform(s3, &call);
    *beyond = call.reply.status == 416;
    return *beyond ? error_ignore(error, ERROR_PERMANENT) : error;
}

static struct error *discard(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const void *data,
                             G_GNUC_UNUSED size_t size)
{
    return NULL;
}

/* The reply to HEAD has no body. A GET brings the server's words, and the right region. */
static struct error *explain_refusal(struct s3_store *s3, const char *key)
{
    struct download download = {.size = 1, .sink = &(struct store_sink){.write = discard}};
    bool beyond;
    return fetch(s3, key, &download, &beyond);
}

static struct error *head(struct s3_store *s3, const char *key, struct store_item *item,
                          bool *unexplained)
{
    AUTO_CALL call = {.kind = STORE_STAT, .method = "HEAD", .key = key};
    AUTO_ERROR *error = s3_perform(s3, &call);
    int status = call.reply.status;
    const char *minio_code = http_header(&call.reply, "x-minio-error-code");
    if (status == 404 && (!minio_code || g_str_equal(minio_code, "NoSuchKey")))
        return error_new(ERROR_ABSENT, "HEAD %s: no such key", key);
    *unexplained = status == 400 || status == 403 || status == 404;
    struct http_extent extent;
    return error ? g_steal_pointer(&error) : s3_describe(&call.reply, item, &extent);
}

struct error *s3_stat(struct store *store, const char *key, struct store_item *item)
{
    bool unexplained = false;
    struct error *error = head(s3_of(store), key, item, &unexplained);
    if (!unexplained)
        return error;
    error_free(error);
    TRY(explain_refusal(s3_of(store), key));
    return head(s3_of(store), key, item, &unexplained);
}

struct error *s3_get(struct store *store, const char *key, int64_t offset, int64_t size,
                     const struct store_sink *sink, struct store_item *seen)
{
    struct store_item item;
    if (size == 0)
        return s3_stat(store, key, seen ? seen : &item);
    struct download download = {.offset = offset, .size = size, .seen = seen, .sink = sink};
    bool beyond;
    TRY(fetch(s3_of(store), key, &download, &beyond));
    if (!beyond || !seen)
        return NULL;
    TRY(s3_stat(store, key, seen));
    return seen->size > offset ? error_new(ERROR_RETRYABLE, "%s grew while it was read", key)
                               : NULL;
}
