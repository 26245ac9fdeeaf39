/* Downloads a range, and checks that it is the one that was asked for. */
#include "store/webdav/operations.h"

/* The context is the file's item. A head that cannot describe the file cancels the download. */
static struct error *check_head(const struct http_download *download,
                                const struct http_reply *reply, int64_t *length)
{
    struct store_item *item = download->context;
    struct http_extent extent;
    const char *etag = http_header(reply, "etag");
    bool has_extent = http_extent(reply, &extent);
    if (item->type == STORE_NOTHING && (!etag || !has_extent))
        return error_plain(ERROR_CANCELLED);
    if (item->type == STORE_NOTHING)
        *item = (struct store_item){.type = STORE_FILE,
                                    .size = extent.total,
                                    .mtime = http_time(http_header(reply, "last-modified")),
                                    .stamp = webdav_stamp(etag, 0)};
    if (!has_extent)
        extent = (struct http_extent){reply->status == 206 ? -1 : 0, item->size, item->size};
    return extent.total == item->size ? http_check_range(download, extent, length)
                                      : store_changed_while_read();
}

static struct error *describe(struct store *store, const char *key, struct store_item *item)
{
    TRY(webdav_stat(store, key, item));
    return item->type == STORE_FILE ? NULL : error_new(ERROR_ABSENT, "it is not a regular file");
}

static struct error *fetch(struct store *store, const char *key,
                           const struct http_download *download)
{
    struct store_item *item = download->context;
    g_autofree char *range = http_range(download);
    AUTO_WEBDAV_CALL call = {STORE_GET, "GET", key, .headers = {range}, .download = download};
    struct error *error = webdav_perform(store, &call);
    if (call.reply.status != 416)
        return webdav_absent_unless(store, &call, key, STORE_FILE, error);
    error_free(error);
    TRY(describe(store, key, item));
    return item->size > download->offset ? store_changed_while_read() : NULL;
}

struct error *webdav_get(struct store *store, const char *key, int64_t offset, int64_t size,
                         const struct store_sink *sink, struct store_item *seen)
{
    struct store_item unwanted, *item = seen ?: &unwanted;
    struct http_download download = {check_head, item, sink, offset, size};
    *item = (struct store_item){.type = STORE_NOTHING};
    if (size != 0 && !webdav_of(store)->describes_first) {
        struct error *error = fetch(store, key, &download);
        if (item->type != STORE_NOTHING || !error_is(error, ERROR_CANCELLED))
            return error;
        error_free(error);
    }
    TRY(describe(store, key, item));
    if (size == 0)
        return NULL;
    webdav_of(store)->describes_first = true;
    return fetch(store, key, &download);
}
