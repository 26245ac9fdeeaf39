/* Downloads and listings, with many requests under way. */
#include "store/listing.h"
#include "store/sftp/operations.h"

#define MAX_PAGES_UNDER_WAY 32

struct download {
    struct sftp_call *call;
    const struct store_sink *sink;
    int64_t delivered, asked, end; /* offsets */
    int64_t step;                  /* the size of each read under way, but the one at the end */
};

static int64_t size_at(const struct download *download, int64_t offset)
{
    return MIN(download->step, download->end - offset);
}

static void ask_ahead(struct download *download)
{
    while (download->asked < download->end && download->asked - download->delivered < SFTP_WINDOW) {
        unsigned size = size_at(download, download->asked);
        sftp_ask(download->call, SFTP_READ, "b84", &download->call->handle, download->asked, size);
        download->asked += size;
    }
}

/* Before the step or the end changes. */
static void start_over(struct download *download)
{
    sftp_await_rest(download->call);
    download->asked = download->delivered;
}

static struct error *await_data(struct sftp_call *call, size_t wanted, struct sftp_bytes *data)
{
    struct error *error = sftp_await(call, SFTP_DATA);
    if (error_is(error, ERROR_END_OF_DATA))
        return error_first(error_new(ERROR_RETRYABLE, "it shrank while it was read"), error);
    TRY(error);
    *data = sftp_take_bytes(&call->reply);
    return data->size && data->size <= wanted ? NULL : sftp_malformed();
}

static struct error *deliver_next(struct download *download)
{
    size_t wanted = size_at(download, download->delivered);
    struct sftp_bytes data = {0};
    TRY(sftp_about(download->call, await_data(download->call, wanted, &data)));
    TRY(download->sink->write(download->sink->context, data.data, data.size));
    download->delivered += (int64_t)data.size;
    /* A server may send less than it is asked for, and will probably do so again. */
    if (data.size < wanted) {
        start_over(download);
        download->step = (int64_t)MAX(data.size, KIB);
    }
    return NULL;
}

static int64_t end_of_range(const struct store_item *file, int64_t offset, int64_t size)
{
    return size < 0 || size > file->size - offset ? file->size : offset + size;
}

struct error *sftp_get(struct store *store, const char *key, int64_t offset, int64_t size,
                       const struct store_sink *sink, struct store_item *seen)
{
    AUTO_SFTP_CALL call;
    /* Looking first also keeps the server from blocking on a named pipe. */
    TRY(sftp_call_begin(&call, store, STORE_GET, "read", key, SFTP_FILE));
    sftp_ask(&call, SFTP_OPEN, "s44", call.path, SFTP_FOR_READING, 0);
    TRY(sftp_about(&call, sftp_await_handle(&call)));
    struct download download = {&call,
                                sink,
                                .delivered = offset,
                                .asked = offset,
                                .end = end_of_range(&call.found, offset, size),
                                .step = call.features->read_size};
    sftp_ask(&call, SFTP_FSTAT, "b", &call.handle);
    ask_ahead(&download);
    /* The name may have been given to another file since it was looked at. */
    TRY(sftp_about(&call, sftp_await_item(&call, &call.found) ?: sftp_require(&call, SFTP_FILE)));
    if (download.end != end_of_range(&call.found, offset, size))
        start_over(&download);
    download.end = end_of_range(&call.found, offset, size);
    if (seen)
        *seen = call.found;
    while (download.delivered < download.end) {
        ask_ahead(&download);
        TRY(deliver_next(&download));
    }
    return NULL;
}

/* Most directories end after one page, so the pages under way start at two and double. */
static struct error *read_pages(struct sftp_call *call, struct store_listing *entries)
{
    for (int64_t pages = 0, names = 0; names <= STORE_MAX_LISTING + 2; pages++) {
        while (call->requests.length < (pages < 2 ? 2 - pages : MIN(pages, MAX_PAGES_UNDER_WAY)))
            sftp_ask(call, SFTP_READDIR, "b", &call->handle);
        AUTO_ERROR *error = sftp_await(call, SFTP_NAME);
        if (error)
            return error_is(error, ERROR_END_OF_DATA) ? NULL : g_steal_pointer(&error);
        uint32_t count;
        g_autoptr(GPtrArray) page = g_ptr_array_new_with_free_func(g_free);
        TRY(sftp_parse_names(&call->reply, page, &count));
        TRY(store_listing_add_all(entries, page));
        names += count ?: STORE_MAX_LISTING / 1000; /* empty pages must end too */
    }
    return error_new(ERROR_OVERFLOW, "the listing does not end");
}

struct error *sftp_list(struct store *store, const char *key, struct store_listing *entries)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, STORE_LIST, "list", key, SFTP_DIRECTORY));
    sftp_ask(&call, SFTP_OPENDIR, "s", call.path);
    return sftp_about(&call, sftp_await_handle(&call) ?: read_pages(&call, entries));
}
