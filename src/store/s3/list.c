#include "store/s3/list.h"

#include <string.h>

#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "store/listing.h"
#include "store/s3/operations.h"

/* Twice what the largest listing needs: a page may be short, or even empty. */
#define MAX_PAGES (2 * STORE_MAX_LISTING / 1000)

static struct error *senseless(const char *what)
{
    return error_new(ERROR_PROTOCOL, "the server's listing %s", what);
}

/* A server that ignores encoding-type says so by leaving this out. */
static bool is_encoded(const xml *page)
{
    return g_str_equal(xml_text(page, "EncodingType"), "url");
}

static bool is_truncated(const xml *page)
{
    return g_str_equal(xml_text(page, "IsTruncated"), "true");
}

/* The name within the directory; NULL for a key that is garbled or lies elsewhere. */
static char *name_of(const struct s3_listing *listing, const char *key, bool encoded)
{
    g_autofree char *spaced = encoded ? g_strdelimit(g_strdup(key), "+", ' ') : NULL;
    g_autofree char *plain = encoded ? g_uri_unescape_string(spaced, NULL) : g_strdup(key);
    if (!plain || !g_str_has_prefix(plain, listing->prefix))
        return NULL;
    return g_strdup(plain + strlen(listing->prefix));
}

/* One directory may show as a prefix, a marker and a legacy marker. */
static struct error *add_directory(struct s3_listing *listing, char *name, const char *suffix)
{
    if (!g_str_has_suffix(name, suffix))
        return NULL;
    name[strlen(name) - strlen(suffix)] = '\0';
    bool is_legacy = *suffix != '/' || g_hash_table_lookup(listing->directories, name);
    if (!path_name_is_safe(name) ||
        !g_hash_table_insert(listing->directories, g_strdup(name), GINT_TO_POINTER(is_legacy)))
        return NULL;
    store_entries_add(listing->entries, name, &(struct store_item){.type = STORE_DIRECTORY});
    return NULL;
}

static struct error *add_object(struct s3_listing *listing, char *name, const xml *object)
{
    char *slash = listing->is_recursive ? strchr(name, '/') : NULL;
    if (slash)
        slash[1] = '\0';
    if (!*name || g_str_has_suffix(name, "/"))
        return add_directory(listing, name, "/");
    struct store_item item = {.type = STORE_FILE,
                              .mtime = s3_parse_time(xml_text(object, "LastModified"))};
    if (!g_ascii_string_to_signed(xml_text(object, "Size"), 10, 0, INT64_MAX, &item.size, NULL))
        return senseless("has an object without a size");
    if (!item.size && g_str_has_suffix(name, S3_LEGACY_MARKER))
        return add_directory(listing, name, S3_LEGACY_MARKER);
    const char *etag = xml_text(object, "ETag");
    TRY(etag[strspn(etag, "\"")] ? s3_parse_stamp(etag, &item.stamp) : NULL);
    store_entries_add(listing->entries, name, &item);
    return NULL;
}

struct error *s3_listing_add_page(struct s3_listing *listing, const xml *page, const char **token)
{
    bool encoded = is_encoded(page);
    for (const xml *child = page->first_child; child; child = child->next) {
        bool is_object = xml_is(child, "Contents");
        if (!is_object && !xml_is(child, "CommonPrefixes"))
            continue;
        g_autofree char *name =
            name_of(listing, xml_text(child, is_object ? "Key" : "Prefix"), encoded);
        if (name)
            TRY(is_object ? add_object(listing, name, child) : add_directory(listing, name, "/"));
    }
    bool more = is_truncated(page);
    *token = more ? xml_text(page, "NextContinuationToken") : NULL;
    return more && !**token ? senseless("is cut short, with no way to go on") : NULL;
}

struct error *s3_ask_for_page(struct s3_store *s3, struct s3_call *call, struct s3_page page)
{
    *call = (struct s3_call){.kind = STORE_LIST, .method = "GET", .result = "ListBucketResult"};
    if (page.token)
        s3_call_parameter(call, "continuation-token", page.token);
    if (!page.recursive)
        s3_call_parameter(call, "delimiter", "/");
    s3_call_parameter(call, "encoding-type", "url");
    s3_call_parameter(call, "list-type", "2");
    if (page.only_first)
        s3_call_parameter(call, "max-keys", "1");
    s3_call_parameter(call, "prefix", page.prefix);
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
    g_autofree char *rest = name_of(&(struct s3_listing){.prefix = prefix}, xml_text(first, "Key"),
                                    is_encoded(call.document));
    *is_missing = first ? rest && *rest : !is_truncated(call.document);
    return NULL;
}

struct search {
    struct s3_store *s3;
    const char *directory;
    const struct s3_listing *listing;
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
                                   const struct s3_listing *listing)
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

/* *next is the token of the next page, or NULL. */
static struct error *read_page(struct s3_store *s3, const char *key, struct s3_page page,
                               struct store_listing *entries, char **next)
{
    g_autoptr(GHashTable) directories =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
    struct s3_listing listing = {page.prefix, found, directories, page.recursive};
    const char *token;
    AUTO_CALL call;
    TRY(s3_ask_for_page(s3, &call, page));
    TRY(s3_listing_add_page(&listing, call.document, &token));
    TRY(settle_doubts(s3, key, &listing));
    TRY(store_listing_add_all(entries, found));
    *next = g_strdup(token);
    return NULL;
}

static struct error *read_pages(struct s3_store *s3, const char *key, bool recursive,
                                struct store_listing *entries)
{
    g_autofree char *prefix = g_strconcat(s3->address.prefix, key, *key ? "/" : "", NULL);
    g_autofree char *token = NULL;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    while (g_hash_table_size(seen) < MAX_PAGES) {
        g_autofree char *current = g_steal_pointer(&token);
        TRY(read_page(s3, key, (struct s3_page){prefix, current, .recursive = recursive}, entries,
                      &token));
        if (!token)
            return NULL;
        if (g_hash_table_add(seen, g_strdup(sha256_of(token, strlen(token)).hex)))
            continue;
        /* rclone goes in circles where directories fill a page and files follow them. */
        return s3_serves_files(s3) && !recursive ? read_pages(s3, key, true, entries)
                                                 : senseless("repeats a page");
    }
    return senseless("does not end");
}

struct error *s3_list(struct store *store, const char *key, struct store_listing *entries)
{
    struct error *error = *key ? s3_check_key(&s3_of(store)->address, key) : NULL;
    return store_about(error ?: read_pages(s3_of(store), key, false, entries), "list", key);
}
