/* Listings, HEAD and GET. */
#include "base/path.h"
#include "store/azure/operations.h"

static struct error *ask_for_page(struct azure_store *azure, struct azure_call *call,
                                  const char *prefix, const char *marker, const char *most)
{
    *call = (struct azure_call){.kind = STORE_LIST, .method = "GET"};
    request_parameter(&call->query, "restype", "container");
    request_parameter(&call->query, "comp", "list");
    request_parameter(&call->query, "delimiter", "/");
    request_parameter(&call->query, "include", "metadata");
    request_parameter(&call->query, "maxresults", most);
    if (*prefix)
        request_parameter(&call->query, "prefix", prefix);
    if (marker)
        request_parameter(&call->query, "marker", marker);
    return azure_perform(azure, call);
}

struct error *azure_connect(struct store *store)
{
    struct azure_store *azure = azure_of(store);
    AUTO_AZURE_CALL call;
    struct error *error = ask_for_page(azure, &call, azure->address.prefix, NULL, "1");
    if (!error && !xml_is(call.document, "EnumerationResults"))
        error = error_new(ERROR_PROTOCOL, "this is no Azure Blob server: check the endpoint");
    if (error_is(error, ERROR_ABSENT))
        error_reclassify(error, ERROR_PERMANENT);
    return error_wrap(error, "%s at %s", store->name, azure->address.endpoint.authority);
}

static struct error *read_page(void *store, const char *marker, struct page *page, char **next)
{
    struct azure_store *azure = store;
    AUTO_AZURE_CALL call;
    const char *found;
    TRY(ask_for_page(azure, &call, page->prefix, marker, G_STRINGIFY(PAGE_KEYS)));
    /* Sweeps go by the age of an upload, and not by the time of the file in it. */
    bool is_hidden = path_within(page->prefix + strlen(azure->address.prefix), STORE_META);
    TRY(azure_read_page(call.document, !is_hidden, page, &found));
    *next = g_strdup(found);
    return NULL;
}

struct error *azure_list(struct store *store, const char *key, struct store_listing *listing)
{
    const struct azure_address *address = &azure_of(store)->address;
    g_autofree char *prefix = g_strconcat(address->prefix, key, *key ? "/" : "", NULL);
    struct error *error = *key ? azure_check_key(address, key) : NULL;
    return store_about(error ?: page_read_all(prefix, read_page, store, listing), "list", key);
}

static struct error *head_of_any(struct azure_store *azure, struct azure_call *call,
                                 struct store_item *item)
{
    call->kind = STORE_STAT;
    call->method = "HEAD";
    TRY(azure_perform(azure, call));
    return azure_describe(&call->reply, item, &(struct http_extent){0});
}

static struct error *need_file(const struct store_item *item)
{
    return item->type == STORE_FILE ? NULL : error_new(ERROR_ABSENT, "the blob is a directory");
}

struct error *azure_head(struct azure_store *azure, struct azure_call *call,
                         struct store_item *item)
{
    return head_of_any(azure, call, item) ?: need_file(item);
}

struct error *azure_look(struct azure_store *azure, const char *key, struct store_item *item)
{
    AUTO_AZURE_CALL call = {.key = key};
    *item = (struct store_item){.type = STORE_NOTHING};
    return error_ignore(head_of_any(azure, &call, item), ERROR_ABSENT);
}

struct error *azure_stat(struct store *store, const char *key, struct store_item *item)
{
    AUTO_AZURE_CALL call = {.key = key};
    return azure_head(azure_of(store), &call, item);
}

/* Azurite answers with an empty range if that starts just at the end. */
static bool is_past_end(const struct http_reply *reply)
{
    return reply->status == 416 ||
           (reply->status == 206 && g_strcmp0(http_header(reply, "content-length"), "0") == 0);
}

static struct error *check_head(const struct http_download *download,
                                const struct http_reply *reply, int64_t *length)
{
    struct http_extent extent;
    TRY(azure_describe(reply, download->context, &extent) ?: need_file(download->context));
    return http_check_range(download, extent, length);
}

struct error *azure_get(struct store *store, const char *key, int64_t offset, int64_t size,
                        const struct store_sink *sink, struct store_item *seen)
{
    struct store_item unwanted, *item = seen ?: &unwanted;
    if (size == 0)
        return azure_stat(store, key, item);
    struct http_download download = {check_head, item, sink, offset, size};
    AUTO_AZURE_CALL call = {STORE_GET, "GET", key, .download = &download};
    g_autofree char *range = http_range(&download);
    if (range)
        request_header(&call.headers, "%s", range);
    AUTO_ERROR *error = azure_perform(azure_of(store), &call);
    if (!range || !is_past_end(&call.reply))
        return g_steal_pointer(&error);
    TRY(azure_stat(store, key, item));
    return item->size > offset ? store_changed_while_read() : NULL;
}
