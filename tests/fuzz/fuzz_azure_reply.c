/* The body of a reply, read as an error and as a page of a listing. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "store/azure/reply.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(xml) document = xml_parse((const char *)data, size);
    AUTO_ERROR *refusal = azure_reply_error(&(struct http_reply){.status = 400}, document);
    if (strstr(refusal->message, "sig="))
        abort();
    AUTO_PAGE page = page_new("p/");
    error_free(azure_read_page(document, true, &page, &(const char *){NULL}));
    FOR_EACH(const struct store_entry, entry, page.entries)
        if (!path_name_is_safe(entry->name) || entry->item.size < 0)
            abort();
    return 0;
}
