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
    AUTO_PAGE listing = page_new("p/");
    const char *token;
    if (document)
        error_free(s3_listing_add_page(&listing, document, false, &token));
    FOR_EACH(const struct store_entry, entry, listing.entries)
        if (!path_name_is_safe(entry->name) || entry->item.size < 0)
            abort();
    return 0;
}
