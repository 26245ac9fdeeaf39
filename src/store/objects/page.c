#include "store/objects/page.h"

#include <string.h>

#include "base/path.h"
#include "store/listing.h"

/* Twice what the largest listing needs: a page may be short, or even empty. */
#define MAX_PAGES (2 * STORE_MAX_LISTING / PAGE_KEYS)

struct page page_new(const char *prefix)
{
    return (struct page){prefix, g_ptr_array_new_with_free_func(g_free),
                         g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
}

void page_clear(struct page *page)
{
    g_ptr_array_unref(page->entries);
    g_hash_table_unref(page->directories);
}

/* One directory may show as a prefix, a marker and a legacy marker. */
static void add_directory(struct page *page, const char *key, const char *suffix)
{
    const char *rest = g_str_has_prefix(key, page->prefix) ? key + strlen(page->prefix) : "";
    if (!g_str_has_suffix(rest, suffix))
        return;
    g_autofree char *name = g_strndup(rest, strlen(rest) - strlen(suffix));
    bool is_legacy = *suffix != '/' || g_hash_table_lookup(page->directories, name);
    if (path_name_is_safe(name) &&
        g_hash_table_insert(page->directories, g_strdup(name), GINT_TO_POINTER(is_legacy)))
        store_entries_add(page->entries, name, &(struct store_item){.type = STORE_DIRECTORY});
}

void page_add_prefix(struct page *page, const char *key)
{
    add_directory(page, key, "/");
}

void page_add_object(struct page *page, const char *key, const struct store_item *item)
{
    if (g_str_has_suffix(key, "/"))
        add_directory(page, key, "/");
    else if (!item->size && g_str_has_suffix(key, PAGE_LEGACY_MARKER))
        add_directory(page, key, PAGE_LEGACY_MARKER);
    else if (g_str_has_prefix(key, page->prefix))
        store_entries_add(page->entries, key + strlen(page->prefix), item);
}

struct error *page_senseless(const char *what)
{
    return error_new(ERROR_PROTOCOL, "the server's listing %s", what);
}

struct error *page_read_all(const char *prefix, page_reader *read, void *context,
                            struct store_listing *listing)
{
    g_autofree char *token = NULL;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    while (g_hash_table_size(seen) < MAX_PAGES) {
        AUTO_PAGE page = page_new(prefix);
        g_autofree char *used = g_steal_pointer(&token);
        TRY(read(context, used, &page, &token));
        if (token && !g_hash_table_add(seen, g_strdup(sha256_of(token, strlen(token)).hex)))
            return page_senseless("repeats a page");
        TRY(store_listing_add_all(listing, page.entries));
        if (!token)
            return NULL;
    }
    return page_senseless("does not end");
}
