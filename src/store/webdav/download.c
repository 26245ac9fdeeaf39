/* Downloads a range, and checks that it is the one that was asked for. */
#include "store/webdav/operations.h"
#include "store/webdav/spelling.h"

struct download {
    int64_t offset, size;
    const struct store_sink *sink;
    struct store_item *item; /* STORE_NOTHING until the file is described */
    bool lacks_description;
};

static struct error *changed(void)
{
    return error_new(ERROR_RETRYABLE, "the file changed while it was read");
}

static struct error *describe_by_head(struct download *download, const struct http_reply *reply)
{
    struct http_extent extent;
    const char *etag = http_header(reply, "etag");
    download->lacks_description = !etag || !http_extent(reply, &extent);
    if (download->lacks_description)
        return error_plain(ERROR_CANCELLED);
    *download->item = (struct store_item){.type = STORE_FILE,
                                          .size = extent.total,
                                          .mtime = http_header_time(reply, "last-modified"),
                                          .stamp = webdav_stamp(etag, 0)};
    return NULL;
}

static struct error *check_head(void *context, const struct http_reply *reply, int64_t *length)
{
    struct download *download = context;
    if (download->item->type == STORE_NOTHING)
        TRY(describe_by_head(download, reply));
    int64_t total = download->item->size, rest = MAX(total - download->offset, 0);
    struct http_extent extent;
    if (!http_extent(reply, &extent))
        extent = (struct http_extent){reply->status == 206 ? -1 : 0, total, total};
    if (extent.total != total)
        return changed();
    *length = download->size < 0 ? rest : MIN(download->size, rest);
    if (extent.size == *length && (!extent.size || extent.offset == download->offset))
        return NULL;
    return error_new(ERROR_PROTOCOL,
                     "the server does not send the range that was asked for: it must honour Range");
}

static struct error *describe(struct webdav_store *dav, const char *key, struct store_item *item)
{
    TRY(webdav_stat(dav, key, item));
    return item->type == STORE_FILE ? NULL : error_new(ERROR_ABSENT, "it is not a regular file");
}

static struct error *fetch(struct webdav_store *dav, const char *key, struct download *download)
{
    g_autofree char *range = http_range(download->offset, download->size);
    struct http_download target = {
        .begin = check_head, .context = download, .sink = download->sink, .size = download->size};
    AUTO_WEBDAV_CALL call = {.method = "GET", .key = key, .headers = {range}, .download = &target};
    struct error *error = webdav_perform(dav, &call);
    if (call.reply.status == 416) {
        error_free(error);
        TRY(describe(dav, key, download->item));
        return download->item->size > download->offset ? changed() : NULL;
    }
    return webdav_absent_unless(dav, &call, key, STORE_FILE, error);
}

struct error *webdav_download(struct webdav_store *dav, const char *key, int64_t offset,
                              int64_t size, const struct store_sink *sink, struct store_item *seen)
{
    struct store_item unwanted;
    struct download download = {offset, size, sink, .item = seen ? seen : &unwanted};
    *download.item = (struct store_item){.type = STORE_NOTHING};
    if (size != 0 && !dav->describes_first) {
        struct error *error = fetch(dav, key, &download);
        if (!download.lacks_description)
            return error;
        error_free(error);
    }
    TRY(describe(dav, key, download.item));
    if (download.lacks_description)
        dav->describes_first = true;
    return size == 0 ? NULL : fetch(dav, key, &download);
}
