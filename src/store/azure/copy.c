/* Copies that give the target all of its content in one step. Copy Blob does not, and nor does Copy
 * Blob From URL promise to: both start with an empty target, which stays after a failure. */
#include "base/path.h"
#include "base/pool.h"
#include "store/azure/operations.h"
#include "store/azure/source.h"

/* Put Blob From URL takes more, but blocks go side by side. */
#define LARGEST_AT_ONCE (256 * MIB)
#define BLOCK_BY_URL (64 * MIB)
#define MOST_BLOCKS 50000

struct copy {
    struct azure_store *azure;
    struct store_range from;
    const struct http_reply *source; /* to its HEAD */
    const char *to;
    const struct store_item *expect;
    struct store_item stored;
};

static bool is_content_property(const char *header)
{
    static const char *const names[] = {"cache-control",    "content-disposition",
                                        "content-encoding", "content-language",
                                        "content-type",     NULL};
    return g_strv_contains(names, header);
}

/* A new blob gets nothing from its source but the bytes, unless it is told. */
static void describe_like_source(const struct copy *copy, struct azure_call *call)
{
    const struct http_reply *source = copy->source;
    GHashTableIter headers;
    if (!source->headers)
        return;
    g_hash_table_iter_init(&headers, source->headers);
    for (char *name, *value; g_hash_table_iter_next(&headers, (void **)&name, (void **)&value);)
        if (*value && (is_content_property(name) || g_str_has_prefix(name, "x-ms-meta-")))
            request_header(&call->headers, "%s%s: %s", *name == 'x' ? "" : "x-ms-blob-", name,
                           value);
    const char *tier = http_header(source, "x-ms-access-tier") ?: "";
    bool was_chosen = g_strcmp0(http_header(source, "x-ms-access-tier-inferred"), "true") != 0 &&
                      g_strv_contains((const char *[]){"Hot", "Cool", "Cold", NULL}, tier);
    if (was_chosen && !copy->azure->tier && !path_within(copy->to, STORE_META))
        request_header(&call->headers, "x-ms-access-tier: %s", tier);
}

static struct error *check_source(const struct copy *copy)
{
    struct store_item now;
    TRY(azure_stat(&copy->azure->store, copy->from.key, &now));
    return g_str_equal(now.stamp.text, copy->from.stamp.text)
               ? NULL
               : store_changed_before_copy(&copy->from);
}

static struct error *at_once_by_url(struct copy *copy)
{
    AUTO_AZURE_CALL call = {STORE_MOVE, "PUT", copy->to, .body = &http_empty_body};
    TRY(azure_call_source(copy->azure, &call, &copy->from));
    request_header(&call.headers, "x-ms-blob-type: BlockBlob");
    describe_like_source(copy, &call);
    return azure_judge_source(copy->azure, &call,
                              azure_write(copy->azure, &call, copy->expect, &copy->stored));
}

static struct error *at_once_by_download(struct copy *copy)
{
    g_autofree char *buffer = g_malloc(copy->from.size);
    struct store_source bytes = store_source_from_memory(buffer, copy->from.size);
    AUTO_AZURE_CALL call = {STORE_PUT, "PUT", copy->to, .body = &bytes};
    TRY(azure_download_source(copy->azure, &copy->from, buffer));
    TRY(azure_call_md5(copy->azure, &call, &bytes, NULL));
    request_header(&call.headers, "x-ms-blob-type: BlockBlob");
    describe_like_source(copy, &call);
    return azure_write(copy->azure, &call, copy->expect, &copy->stored);
}

/* The emulator has only Copy Blob From URL, which there swaps one entry for another. It needs no
 * SAS for the source, and would show one to every reader of the copy. */
static struct error *at_once_on_azurite(struct copy *copy)
{
    AUTO_AZURE_CALL call = {STORE_MOVE, "PUT", copy->to, .body = &http_empty_body};
    g_autofree char *url = azure_url(&copy->azure->address, copy->from.key, NULL, NULL);
    request_header(&call.headers, "x-ms-copy-source: %s", url);
    request_header(&call.headers, "x-ms-source-if-match: \"%s\"", copy->from.stamp.text);
    request_header(&call.headers, "x-ms-requires-sync: true");
    struct error *error = azure_write(copy->azure, &call, copy->expect, &copy->stored);
    /* It also says so of a name that has only uncommitted blocks. */
    return error_is(error, ERROR_CONFLICT) && azure_call_ended_with(&call, "BlobAlreadyExists")
               ? error_recode(error, ERROR_UNSUPPORTED)
               : error;
}

struct blocks {
    const struct copy *copy;
    azure_range_sender *send;
    struct store_upload upload;
    int64_t size;
    struct stamp *tags;
};

static struct error *send_block(void *context, size_t index)
{
    const struct blocks *blocks = context;
    struct store_range range = blocks->copy->from;
    range.offset = (int64_t)index * blocks->size;
    range.size = MIN(blocks->size, range.size - range.offset);
    return blocks->send(blocks->copy->azure, &blocks->upload, index + 1, &range,
                        &blocks->tags[index]);
}

static struct error *join_blocks(struct copy *copy, const struct blocks *blocks, unsigned count)
{
    AUTO_AZURE_CALL call = {0};
    const char *md5 = http_header(copy->source, "content-md5");
    if (md5 && *md5)
        request_header(&call.headers, "x-ms-blob-content-md5: %s", md5);
    describe_like_source(copy, &call);
    /* If the server has ignored the source's stamp, the blocks may be of two files. */
    TRY(check_source(copy));
    return azure_commit(copy->azure, &call, &blocks->upload, blocks->tags, count, copy->expect,
                        &copy->stored);
}

static struct error *in_blocks(struct copy *copy, azure_range_sender *send, int64_t size)
{
    struct store *store = &copy->azure->store;
    while (copy->from.size / size >= MOST_BLOCKS)
        size *= 2;
    unsigned count = (copy->from.size - 1) / size + 1;
    g_autofree struct stamp *tags = g_new(struct stamp, count);
    g_autofree char *id = NULL;
    TRY(azure_upload_begin(store, copy->to, 0, &id));
    struct blocks blocks = {copy, send, {copy->to, id}, size, tags};
    struct error *error =
        pool_for(store->helpers, count, send_block, &blocks) ?: join_blocks(copy, &blocks, count);
    if (error && !error_is(error, ERROR_RETRYABLE))
        error_free(azure_upload_abort(store, &blocks.upload));
    /* The blocks may be what is gone. If it is the source, the next attempt says so. */
    return error_is(error, ERROR_ABSENT) ? error_reclassify(error, ERROR_RETRYABLE) : error;
}

static struct error *by_server(struct copy *copy)
{
    AUTO_ERROR *error = copy->from.size <= LARGEST_AT_ONCE
                            ? at_once_by_url(copy)
                            : in_blocks(copy, azure_part_by_url, BLOCK_BY_URL);
    return error_is(error, ERROR_UNSUPPORTED) && copy->azure->is_azurite ? at_once_on_azurite(copy)
                                                                         : g_steal_pointer(&error);
}

static struct error *by_any_means(struct copy *copy)
{
    AUTO_ERROR *error = by_server(copy);
    if (!error_is(error, ERROR_UNSUPPORTED))
        return g_steal_pointer(&error);
    return copy->from.size <= AZURE_CHECKED_RANGE
               ? at_once_by_download(copy)
               : in_blocks(copy, azure_part_by_download, AZURE_CHECKED_RANGE);
}

struct error *azure_copy_unseen(struct store *store, const struct store_range *from, const char *to)
{
    return by_any_means(&(struct copy){azure_of(store), *from, &(struct http_reply){0}, .to = to});
}

struct error *azure_copy(struct store *store, const struct store_range *from, const char *to,
                         const struct store_item *expect, struct store_item *stored)
{
    AUTO_AZURE_CALL head = {.key = from->key};
    struct store_item source;
    TRY(azure_head(azure_of(store), &head, &source));
    if (*from->stamp.text && !g_str_equal(from->stamp.text, source.stamp.text))
        return store_changed_before_copy(from);
    struct copy copy = {azure_of(store), {from->key, source.stamp, 0, source.size}, &head.reply, to,
                        expect,          {.type = STORE_FILE, .size = source.size}};
    TRY(by_any_means(&copy));
    /* The copy has an ETag of its own, which cannot show what was copied. */
    if (!path_within(from->key, STORE_META) && !store_proved(store, STORE_COPIES_FROM_IF))
        TRY(check_source(&copy));
    if (stored)
        *stored = copy.stored;
    return NULL;
}
