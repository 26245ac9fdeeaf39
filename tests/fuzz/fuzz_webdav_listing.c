/* The reply to PROPFIND, in two pieces, with the paths and ETags in it. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/webdav/reply.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct error *check(G_GNUC_UNUSED void *context, const xml *entry)
{
    struct webdav_response response;
    TRY(webdav_parse_response(entry, &response));
    const struct store_item *item = &response.item;
    g_strfreev(webdav_href_names(response.href));
    if (item->type == STORE_FILE &&
        (item->size < 0 || !*item->stamp.text || stamp_is_coarse(&item->stamp) ||
         !g_str_is_ascii(item->stamp.text)))
        abort();
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(xml_reader) parser = xml_reader_new(&webdav_multistatus, check, NULL);
    size_t half = size / 2;
    error_free(xml_feed(parser, data, half)
                   ?: xml_feed(parser, size ? data + half : data, size - half)
                          ?: xml_finish(parser));
    g_autofree char *page = g_strndup(size ? (const char *)data : "", size);
    error_free(webdav_status_error(500, page));
    return 0;
}
