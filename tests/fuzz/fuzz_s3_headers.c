/* The head of a reply to HEAD or GET. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/s3/reply.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    AUTO_HTTP_REPLY reply = {.status = strstr(text, " 206") ? 206 : 200,
                             .headers =
                                 g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    for (char **line = lines, *colon; *line; line++)
        if ((colon = strchr(*line, ':')))
            g_hash_table_insert(reply.headers, g_ascii_strdown(*line, colon - *line),
                                g_strstrip(colon + 1));
    struct store_item item;
    struct http_extent extent;
    AUTO_ERROR *error = s3_describe(&reply, &item, &extent);
    if (!error && (extent.offset + extent.size > item.size || stamp_is_coarse(&item.stamp)))
        abort();
    return 0;
}
