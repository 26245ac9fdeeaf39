#include "store/s3/list.h"

#include <string.h>

#include "store/s3/operations.h"

/* Twice what the largest listing needs: a page may be short, or even empty. */
#define MAX_PAGES (2 * STORE_MAX_LISTING / 1000)

static struct error *senseless(const char *what)
{
    return error_new(ERROR_PROTOCOL, "the server's listing %s", what);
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

/* One directory may show as a prefix, a marker and a legacy marker, on different pages. */
static struct error *add_directory(struct s3_listing *listing, char *name, const char *suffix)
{
    if (!g_str_has_suffix(name, suffix))
        return NULL;
    name[strlen(name) - strlen(suffix)] = '\0';
    if (g_hash_table_contains(listing->directories, name))
        return NULL;
    unsigned before = listing->entries->len;
    TRY(store_listing_add(listing->entries, name, &(struct store_item){.type = STORE_DIRECTORY}));
    if (listing->entries->len > before)
        g_hash_table_add(listing->directories, g_strdup(name));
    return NULL;
}

static struct error *add_object(struct s3_listing *listing, char *name, const xml *object)
{
    if (!*name || g_str_has_suffix(name, "/"))
        return add_directory(listing, name, "/");
    struct store_item item = {.type = STORE_FILE,
                              .mtime = s3_parse_time(xml_text(object, "LastModified"))};
    if (!g_ascii_string_to_signed(xml_text(object, "Size"), 10, 0, INT64_MAX, &item.size, NULL))
        return senseless("has an object without a size");
    if (!item.size && g_str_has_suffix(name, S3_LEGACY_MARKER)) {
        listing->has_legacy_markers = true;
        return add_directory(listing, name, S3_LEGACY_MARKER);
    }
    TRY(s3_parse_stamp(xml_text(object, "ETag"), &item.stamp));
    return store_listing_add(listing->entries, name, &item);
}

struct error *s3_listing_add_page(struct s3_listing *listing, const xml *page, const char **token)
{
    /* A server that ignores encoding-type says so by leaving this out. */
    bool encoded = g_str_equal(xml_text(page, "EncodingType"), "url");
    for (const xml *child = page->first_child; child; child = child->next) {
        bool is_object = xml_is(child, "Contents");
        if (!is_object && !xml_is(child, "CommonPrefixes"))
            continue;
        g_autofree char *name =
            name_of(listing, xml_text(child, is_object ? "Key" : "Prefix"), encoded);
        if (name)
            TRY(is_object ? add_object(listing, name, child) : add_directory(listing, name, "/"));
    }
    bool more = g_str_equal(xml_text(page, "IsTruncated"), "true");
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

/* Replaces the token by that of the next page. */
static struct error *read_page(struct s3_store *s3, struct s3_listing *listing, char **token)
{
    AUTO_CALL call;
    TRY(s3_ask_for_page(s3, &call, (struct s3_page){.prefix = listing->prefix, .token = *token}));
    const char *next;
    TRY(s3_listing_add_page(listing, call.document, &next));
    if (next && g_strcmp0(next, *token) == 0)
        return senseless("repeats a page");
    g_free(*token);
    *token = g_strdup(next);
    return NULL;
}

static struct error *read_pages(struct s3_store *s3, const char *key, GPtrArray *entries)
{
    if (*key)
        TRY(s3_check_key(&s3->address, key));
    g_autofree char *prefix = g_strconcat(s3->address.prefix, key, *key ? "/" : "", NULL);
    g_autoptr(GHashTable) directories =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct s3_listing listing = {.prefix = prefix, .entries = entries, .directories = directories};
    g_autofree char *token = NULL;
    for (unsigned page = 0; page < MAX_PAGES; page++) {
        TRY(read_page(s3, &listing, &token));
        if (listing.has_legacy_markers)
            s3->has_legacy_markers = true;
        if (!token)
            return s3_drop_empty_prefixes(s3, key, entries);
    }
    return senseless("does not end");
}

struct error *s3_list(struct store *store, const char *key, GPtrArray *entries)
{
    return store_about(read_pages(s3_of(store), key, entries), "list", key);
}
