/* Downloads a range, and checks that it is the one that was asked for.
 *
 * A stamp is what PROPFIND gives. The head of a download may have another kind, as on nginx, or
 * none, as on lighttpd. So it describes a file only once it has been seen to agree. */
#include "store/webdav/operations.h"

struct reading {
    struct webdav_store *dav;
    struct store_item *item; /* of type STORE_NOTHING if the head is to describe it */
    bool is_confirmed;       /* the head has the item's stamp */
};

/* Empty if the head lacks that field. */
static struct stamp stamp_in(const struct http_reply *reply, enum webdav_field field)
{
    const char *etag = field == WEBDAV_ETAG ? http_header(reply, "etag") : NULL;
    int64_t mtime =
        field == WEBDAV_LAST_MODIFIED ? http_time(http_header(reply, "last-modified")) : 0;
    return etag || mtime ? webdav_stamp(etag, mtime) : (struct stamp){""};
}

static struct error *compare_stamps(struct reading *reading, const struct http_reply *reply)
{
    for (enum webdav_field field = WEBDAV_ETAG; field <= WEBDAV_LAST_MODIFIED; field++) {
        if (g_str_equal(stamp_in(reply, field).text, reading->item->stamp.text)) {
            reading->dav->stamp_field = field;
            reading->is_confirmed = true;
            return NULL;
        }
    }
    return *stamp_in(reply, reading->dav->stamp_field).text ? store_changed_while_read() : NULL;
}

/* A head that cannot describe the file cancels the download. */
static struct error *check_head(const struct http_download *download,
                                const struct http_reply *reply, int64_t *length)
{
    struct reading *reading = download->context;
    struct store_item *item = reading->item;
    struct http_extent extent;
    struct stamp stamp = stamp_in(reply, reading->dav->stamp_field);
    bool has_extent = http_extent(reply, &extent);
    if (item->type == STORE_NOTHING && (!*stamp.text || !has_extent))
        return error_plain(ERROR_CANCELLED);
    if (item->type == STORE_NOTHING)
        *item = (struct store_item){.type = STORE_FILE,
                                    .size = extent.total,
                                    .mtime = http_time(http_header(reply, "last-modified")),
                                    .stamp = stamp};
    TRY(compare_stamps(reading, reply));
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
    struct reading *reading = download->context;
    g_autofree char *range = http_range(download);
    AUTO_WEBDAV_CALL call = {STORE_GET, "GET", key, .headers = {range}, .download = download};
    struct error *error = webdav_perform(store, &call);
    if (call.reply.status != 416)
        return webdav_absent_unless(store, &call, key, STORE_FILE, error);
    error_free(error);
    TRY(describe(store, key, reading->item));
    return reading->item->size > download->offset ? store_changed_while_read() : NULL;
}

/* Another file of that size may have taken the name between PROPFIND and GET. */
static struct error *check_unchanged(struct store *store, const char *key,
                                     const struct store_item *before)
{
    struct store_item after;
    TRY(store_look(store, key, &after));
    return store_same_file(before, &after) ? NULL : store_changed_while_read();
}

static bool trusts_heads(struct webdav_store *dav)
{
    return dav->stamp_field != WEBDAV_NO_FIELD && !dav->describes_first &&
           !webdav_has_habit(&dav->store, WEBDAV_GETS_BELOW_FILES);
}

struct error *webdav_get(struct store *store, const char *key, int64_t offset, int64_t size,
                         const struct store_sink *sink, struct store_item *seen)
{
    struct store_item unwanted;
    struct reading reading = {webdav_of(store), seen ?: &unwanted, false};
    struct http_download download = {check_head, &reading, sink, offset, size};
    *reading.item = (struct store_item){.type = STORE_NOTHING};
    bool tries_head = size != 0 && trusts_heads(reading.dav);
    if (tries_head) {
        struct error *error = fetch(store, key, &download);
        if (reading.item->type != STORE_NOTHING || !error_is(error, ERROR_CANCELLED))
            return error;
        error_free(error);
    }
    TRY(describe(store, key, reading.item));
    if (size == 0 || offset >= reading.item->size)
        return NULL;
    if (tries_head)
        reading.dav->describes_first = true;
    TRY(fetch(store, key, &download));
    return seen && !reading.is_confirmed ? check_unchanged(store, key, seen) : NULL;
}
