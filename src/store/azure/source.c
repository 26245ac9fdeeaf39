#include "store/azure/source.h"

#include "base/log.h"
#include "store/objects/payload.h"

#define LONGEST_URL (2 * KIB)

struct error *azure_call_source(struct azure_store *azure, struct azure_call *call,
                                const struct store_range *from)
{
    TRY(store_about(azure_check_key(&azure->address, from->key), "copy", from->key));
    if (azure->refuses_urls || azure_source_url_length(azure, from->key) > LONGEST_URL)
        return error_new(ERROR_UNSUPPORTED, "the server cannot read %s by its URL", from->key);
    call->source = from->key;
    if (*from->stamp.text)
        request_header(&call->headers, "x-ms-source-if-match: \"%s\"", from->stamp.text);
    call->server_work = from->size;
    return NULL;
}

/* One code covers whatever the server's own request has met: a firewall, or a source that is gone,
 * has changed or is archived. A download finds out which. */
struct error *azure_judge_source(struct azure_store *azure, const struct azure_call *call,
                                 struct error *outcome)
{
    bool is_unread = azure_call_ended_with(call, "CannotVerifyCopySource");
    if (error_is(outcome, ERROR_RETRYABLE) || !(is_unread || error_is(outcome, ERROR_UNSUPPORTED)))
        return outcome;
    if (g_str_has_prefix(http_header(&call->reply, "server") ?: "", "Azurite"))
        azure->is_azurite = true;
    bool lasts = !is_unread || error_is(outcome, ERROR_DENIED);
    if (lasts && !atomic_exchange(&azure->refuses_urls, true) && !azure->is_azurite)
        log_say(LOG_NOTICE, "Azure will not copy by itself, so copies pass through here: %s",
                outcome->message);
    return error_recode(outcome, ERROR_UNSUPPORTED);
}

static struct error *check_head(const struct http_download *download,
                                const struct http_reply *reply, int64_t *length)
{
    const struct store_range *from = download->context;
    struct store_item item;
    struct http_extent extent;
    TRY(azure_describe(reply, &item, &extent));
    if (extent.total < download->offset + download->size ||
        (*from->stamp.text && !g_str_equal(from->stamp.text, item.stamp.text)))
        return store_changed_before_copy(from);
    return http_check_range(download, extent, length);
}

static struct error *append(void *end, const void *data, size_t size)
{
    *(char **)end = mempcpy(*(char **)end, data, size);
    return NULL;
}

static struct error *download_piece(struct azure_store *azure, const struct store_range *from,
                                    int64_t done, int64_t size, char *buffer)
{
    char *end = buffer;
    struct http_download download = {check_head, (void *)from, &(struct store_sink){append, &end},
                                     from->offset + done, size};
    AUTO_AZURE_CALL call = {STORE_GET, "GET", from->key, .download = &download};
    g_autofree char *range = http_range(&download);
    request_header(&call.headers, "%s", range);
    request_header(&call.headers, "x-ms-range-get-content-md5: true");
    AUTO_ERROR *error = azure_perform(azure, &call);
    TRY(call.reply.status == 416 ? store_changed_before_copy(from) : g_steal_pointer(&error));
    struct store_source bytes = store_source_from_memory(buffer, size);
    struct payload payload;
    TRY(payload_hash(&azure->store, &bytes, true, &payload));
    const char *expected = http_header(&call.reply, "content-md5");
    if (expected ? g_str_equal(expected, payload.md5)
                 : store_has(&azure->store, STORE_SECURE_CHANNEL))
        return NULL;
    return error_new(ERROR_GARBLED, "GET %s: the bytes lack the MD5 that vouches for them",
                     from->key);
}

struct error *azure_download_source(struct azure_store *azure, const struct store_range *from,
                                    char *buffer)
{
    for (int64_t done = 0; done < from->size; done += AZURE_CHECKED_RANGE) {
        int64_t size = MIN(from->size - done, AZURE_CHECKED_RANGE);
        TRY(download_piece(azure, from, done, size, buffer + done));
        pace_wait(&azure->store.uploads, size, &azure->store.cancelled);
    }
    return NULL;
}
