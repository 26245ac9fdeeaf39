#include "store/s3/list.h"

#include <string.h>

#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "store/listing.h"
#include "store/s3/operations.h"

/* A server that ignores encoding-type says so by leaving this out. */
static bool is_encoded(const xml *page)
{
    return g_str_equal(xml_text(page, "EncodingType"), "url");
}

static bool is_truncated(const xml *page)
{
    return g_str_equal(xml_text(page, "IsTruncated"), "true");
}

/* NULL if it is garbled. */
static char *plain_key(const char *key, bool encoded)
{
    g_autofree char *spaced = encoded ? g_strdelimit(g_strdup(key), "+", ' ') : NULL;
    return encoded ? g_uri_unescape_string(spaced, NULL) : g_strdup(key);
}

static struct error *add_object(struct page *listing, const char *key, const xml *object)
{
    struct store_item item = {.type = STORE_FILE,
                              .mtime = s3_parse_time(xml_text(object, "LastModified"))};
    if (!g_ascii_string_to_signed(xml_text(object, "Size"), 10, 0, INT64_MAX, &item.size, NULL))
        return page_senseless("has an object without a size");
    const char *etag = xml_text(object, "ETag");
    TRY(etag[strspn(etag, "\"")] ? etag_parse(etag, &item.stamp) : NULL);
    page_add_object(listing, key, &item);
    return NULL;
}

struct error *s3_listing_add_page(struct page *listing, const xml *page, bool is_recursive,
                                  const char **token)
{
    bool encoded = is_encoded(page);
    for (const xml *child = page->first_child; child; child = child->next) {
        bool is_object = xml_is(child, "Contents");
        if (!is_object && !xml_is(child, "CommonPrefixes"))
            continue;
        g_autofree char *key = plain_key(xml_text(child, is_object ? "Key" : "Prefix"), encoded);
        if (!key || !g_str_has_prefix(key, listing->prefix))
            continue;
        char *slash = is_recursive ? strchr(key + strlen(listing->prefix), '/') : NULL;
        if (slash)
            slash[1] = '\0';
        if (is_object && !g_str_has_suffix(key, "/"))
            TRY(add_object(listing, key, child));
        else
            page_add_prefix(listing, key);
    }
    bool more = is_truncated(page);
    *token = more ? xml_text(page, "NextContinuationToken") : NULL;
    return more && !**token ? page_senseless("is cut short, with no way to go on") : NULL;
}

struct error *s3_ask_for_page(struct s3_store *s3, struct s3_call *call, struct s3_page page)
{
    *call = (struct s3_call){.kind = STORE_LIST, .method = "GET", .result = "ListBucketResult"};
    if (page.token)
        request_parameter(&call->query, "continuation-token", page.token);
    if (!page.recursive)
        request_parameter(&call->query, "delimiter", "/");
    request_parameter(&call->query, "encoding-type", "url");
    request_parameter(&call->query, "list-type", "2");
    if (page.only_first)
        request_parameter(&call->query, "max-keys", "1");
    request_parameter(&call->query, "prefix", page.prefix);
    return s3_perform(s3, call);
}

struct error *s3_holds_an_object(struct s3_store *s3, const char *key, bool *found)
{
    g_autofree char *prefix = g_strconcat(s3->address.prefix, key, "/", NULL);
    AUTO_CALL call;
    TRY(s3_ask_for_page(s3, &call,
                        (struct s3_page){.prefix = prefix, .recursive = true, .only_first = true}));
    *found = is_truncated(call.document) || xml_child(call.document, "Contents");
    return NULL;
}

/* A key sorts before all others that start with it. */
struct error *s3_is_unlisted(struct s3_store *s3, const char *key, bool *is_missing)
{
    g_autofree char *prefix = g_strconcat(s3->address.prefix, key, NULL);
    AUTO_CALL call;
    TRY(s3_ask_for_page(s3, &call,
                        (struct s3_page){.prefix = prefix, .recursive = true, .only_first = true}));
    const xml *first = xml_child(call.document, "Contents");
    g_autofree char *name = plain_key(xml_text(first, "Key"), is_encoded(call.document));
    bool is_longer = name && g_str_has_prefix(name, prefix) && name[strlen(prefix)];
    *is_missing = first ? is_longer : !is_truncated(call.document);
    return NULL;
}

struct search {
    struct s3_store *s3;
    const char *directory;
    const struct page *listing;
    GPtrArray *doubtful; /* some of its entries */
};

/* Some servers list a prefix whose last object is gone: MinIO where a bucket keeps versions, and
 * SeaweedFS for a while. A deleted directory would come back, so each is asked for an object.
 * rclone lists a file without an ETag while it is arriving, and HEAD knows whether it is there. */
static bool is_doubtful(const struct search *search, const struct store_entry *entry)
{
    if (entry->item.type == STORE_FILE)
        return !*entry->item.stamp.text;
    return search->s3->quirks.lists_empty_prefixes &&
           !g_hash_table_lookup(search->listing->directories, entry->name);
}

static struct error *examine(void *context, size_t index)
{
    const struct search *search = context;
    struct store_entry *entry = search->doubtful->pdata[index];
    g_autofree char *key = path_join(search->directory, entry->name);
    if (entry->item.type == STORE_FILE)
        return store_look(&search->s3->store, key, &entry->item);
    bool is_real = true; /* a directory that may not be listed is there all the same */
    TRY(error_ignore(s3_holds_an_object(search->s3, key, &is_real), ERROR_PERMANENT));
    entry->item.type = is_real ? STORE_DIRECTORY : STORE_NOTHING;
    return NULL;
}

static struct error *settle_doubts(struct s3_store *s3, const char *directory,
                                   const struct page *listing)
{
    GPtrArray *entries = listing->entries;
    g_autoptr(GPtrArray) doubtful = g_ptr_array_new();
    struct search search = {s3, directory, listing, doubtful};
    FOR_EACH(struct store_entry, entry, entries)
        if (is_doubtful(&search, entry))
            g_ptr_array_add(doubtful, entry);
    TRY(pool_for(s3->store.helpers, doubtful->len, examine, &search));
    for (unsigned i = entries->len; i--;)
        if (((struct store_entry *)entries->pdata[i])->item.type == STORE_NOTHING)
            g_ptr_array_remove_index_fast(entries, i);
    return NULL;
}

struct reading {
    struct s3_store *s3;
    const char *key;
    bool is_recursive;
};

static struct error *read_page(void *context, const char *token, struct page *page, char **next)
{
    const struct reading *reading = context;
    const char *found;
    AUTO_CALL call;
    TRY(s3_ask_for_page(reading->s3, &call,
                        (struct s3_page){page->prefix, token, .recursive = reading->is_recursive}));
    TRY(s3_listing_add_page(page, call.document, reading->is_recursive, &found));
    *next = g_strdup(found);
    return settle_doubts(reading->s3, reading->key, page);
}

static struct error *read_pages(struct s3_store *s3, const char *key, bool recursive,
                                struct store_listing *entries)
{
    g_autofree char *prefix = g_strconcat(s3->address.prefix, key, *key ? "/" : "", NULL);
    AUTO_ERROR *error =
        page_read_all(prefix, read_page, &(struct reading){s3, key, recursive}, entries);
    /* rclone goes in circles where directories fill a page and files follow them. */
    return error_is(error, ERROR_PROTOCOL) && s3_serves_files(s3) && !recursive
               ? read_pages(s3, key, true, entries)
               : g_steal_pointer(&error);
}

struct error *s3_list(struct store *store, const char *key, struct store_listing *entries)
{
    struct error *error = *key ? s3_check_key(&s3_of(store)->address, key) : NULL;
    return store_about(error ?: read_pages(s3_of(store), key, false, entries), "list", key);
}
