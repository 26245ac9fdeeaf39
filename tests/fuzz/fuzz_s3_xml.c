/* The body of a reply, read as an error and as a page of a listing. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "store/s3/list.h"
#include "store/s3/reply.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(xml) document = xml_parse((const char *)data, size);
    error_free(s3_reply_error(400, document));
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct page listing = {.prefix = "p/", .entries = entries, .directories = seen};
    const char *token;
    if (document)
        error_free(s3_listing_add_page(&listing, document, false, &token));
    FOR_EACH(const struct store_entry, entry, entries)
        if (!path_name_is_safe(entry->name) || entry->item.size < 0)
            abort();
    return 0;
}
