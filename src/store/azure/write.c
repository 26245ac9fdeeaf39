/* Put Blob, and what all calls that make a blob have in common. */
#include "base/path.h"
#include "store/azure/operations.h"
#include "store/objects/etag.h"
#include "store/objects/payload.h"

struct error *azure_call_md5(struct azure_store *azure, struct azure_call *call,
                             const struct store_source *bytes, struct sha256 *sha256)
{
    struct payload payload;
    TRY(payload_hash(&azure->store, bytes, true, &payload));
    request_header(&call->headers, "content-md5: %s", payload.md5);
    if (sha256)
        *sha256 = payload.sha256;
    return NULL;
}

void azure_call_mtime(struct azure_call *call, int64_t mtime)
{
    g_autofree char *text = mtime ? azure_format_mtime(mtime) : NULL;
    if (text)
        request_header(&call->headers, "x-ms-meta-mtime: %s", text);
}

/* Only a missing answer is an error. Any other refusal will meet the real upload too. */
static struct error *offer_damage(struct azure_store *azure)
{
    struct store_source sent = store_source_from_memory("probe", 5),
                        claimed = store_source_from_memory("other", 5);
    g_autofree char *key = store_scratch_key(&azure->store, "");
    AUTO_AZURE_CALL call = {STORE_OTHER_REQUEST, "PUT", key, .body = &sent};
    request_header(&call.headers, "x-ms-blob-type: BlockBlob");
    TRY(azure_call_md5(azure, &call, &claimed, NULL));
    AUTO_ERROR *refusal = azure_perform(azure, &call);
    if (!refusal) {
        azure->store.capabilities &= ~STORE_CHECKS_HASH;
        error_free(azure_remove(&azure->store, key));
    }
    azure->md5_was_tried = !refusal || error_is(refusal, ERROR_DAMAGED);
    return error_is(refusal, ERROR_RETRYABLE) ? g_steal_pointer(&refusal) : NULL;
}

/* A blob that stands for a directory holds the name, although stat does not report it. A
 * hierarchical namespace refuses to delete one that is not empty. */
static struct error *perform_past_directory(struct azure_store *azure, struct azure_call *call)
{
    AUTO_ERROR *error = azure_perform(azure, call);
    struct store_item found = {.type = STORE_NOTHING};
    if (call->reply.status == 409 || call->reply.status == 412)
        error_free(azure_look(azure, call->key, &found));
    if (found.type != STORE_DIRECTORY)
        return g_steal_pointer(&error);
    AUTO_ERROR *refusal = error_ignore(azure_remove_found(azure, call->key, &found), ERROR_ABSENT);
    if (error_is(refusal, ERROR_NOT_EMPTY))
        return error_new(ERROR_IS_DIRECTORY, "PUT %s: a directory has that name", call->key);
    return g_steal_pointer(&refusal) ?: azure_perform(azure, call);
}

struct error *azure_write(struct azure_store *azure, struct azure_call *call,
                          const struct store_item *expect, struct store_item *stored)
{
    /* A writer starts with what is hidden, and only then is writing known to be wanted. */
    bool is_hidden = path_within(call->key, STORE_META);
    if (is_hidden && !atomic_exchange(&azure->md5_was_tried, true))
        TRY(offer_damage(azure));
    if (azure->tier) /* the others charge for a month or more of what is short-lived */
        request_header(&call->headers, "x-ms-access-tier: %s", is_hidden ? "Hot" : azure->tier);
    azure_call_expect(call, expect);
    struct error *error = perform_past_directory(azure, call);
    if (expect && expect->type == STORE_FILE && error_is(error, ERROR_ABSENT) &&
        azure_call_ended_with(call, "BlobNotFound"))
        error_recode(error, ERROR_CONFLICT);
    TRY(error);
    stored = stored ?: &(struct store_item){0};
    stored->mtime = http_time(http_header(&call->reply, "last-modified"));
    /* Any web server can answer 200. The ETag shows that a blob was made. */
    return store_about(etag_parse(http_header(&call->reply, "etag"), &stored->stamp), "PUT",
                       call->key);
}

struct error *azure_put(struct store *store, const char *key, const struct store_source *source,
                        const struct store_item *expect, struct store_item *stored)
{
    struct store_item item = {.type = STORE_FILE, .size = source->size};
    AUTO_AZURE_CALL call = {STORE_PUT, "PUT", key, .body = source};
    request_header(&call.headers, "x-ms-blob-type: BlockBlob");
    azure_call_mtime(&call, source->mtime);
    TRY(azure_call_md5(azure_of(store), &call, source, NULL));
    TRY(azure_write(azure_of(store), &call, expect, &item));
    item.mtime = source->mtime ?: item.mtime;
    if (stored)
        *stored = item;
    return NULL;
}
