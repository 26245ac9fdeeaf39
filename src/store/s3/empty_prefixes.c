/* Some servers list a prefix whose last object is gone: MinIO where a bucket keeps versions, and
 * SeaweedFS for a while. A directory that was deleted would come back. */
#include "base/path.h"
#include "base/pool.h"
#include "store/s3/operations.h"

struct search {
    struct s3_store *s3;
    const char *directory;
    const GPtrArray *entries;
};

struct error *s3_holds_an_object(struct s3_store *s3, const char *key, bool *found)
{
    g_autofree char *prefix = g_strconcat(s3->address.prefix, key, "/", NULL);
    AUTO_CALL call;
    TRY(s3_ask_for_page(s3, &call,
                        (struct s3_page){.prefix = prefix, .recursive = true, .only_first = true}));
    *found = g_str_equal(xml_text(call.document, "IsTruncated"), "true");
    for (const xml *child = call.document->first_child; child; child = child->next)
        *found |= xml_is(child, "Contents");
    return NULL;
}

static struct error *examine(void *context, size_t index)
{
    const struct search *search = context;
    struct store_entry *entry = search->entries->pdata[index];
    if (entry->item.type != STORE_DIRECTORY)
        return NULL;
    g_autofree char *key = path_join(search->directory, entry->name);
    g_autofree char *marker = g_strconcat(key, S3_LEGACY_MARKER, NULL);
    bool is_real = true;
    struct store_item item = {.type = STORE_NOTHING};
    /* A directory that may not be listed is there all the same. */
    TRY(error_ignore(s3_holds_an_object(search->s3, key, &is_real), ERROR_PERMANENT));
    if (!is_real && search->s3->has_legacy_markers)
        TRY(error_ignore(store_look(&search->s3->store, marker, &item), ERROR_PERMANENT));
    if (!is_real && item.type == STORE_NOTHING)
        entry->item.type = STORE_NOTHING;
    return NULL;
}

void s3_recognise_server(struct s3_store *s3, const struct http_reply *reply)
{
    if (g_str_has_prefix(http_header(reply, "server") ?: "", "SeaweedFS"))
        s3->is_seaweedfs = true;
    if (http_header(reply, "x-amz-version-id") || s3->is_seaweedfs)
        s3->lists_empty_prefixes = true;
}

struct error *s3_drop_empty_prefixes(struct s3_store *s3, const char *directory, GPtrArray *entries)
{
    if (!s3->lists_empty_prefixes)
        return NULL;
    TRY(pool_for(s3->helpers, entries->len, examine, &(struct search){s3, directory, entries}));
    for (unsigned i = entries->len; i--;)
        if (((struct store_entry *)entries->pdata[i])->item.type == STORE_NOTHING)
            g_ptr_array_remove_index_fast(entries, i);
    return NULL;
}
