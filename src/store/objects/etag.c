#include "store/objects/etag.h"

#include <string.h>

struct error *etag_parse(const char *etag, struct stamp *stamp)
{
    etag = etag ? etag + (g_str_has_prefix(etag, "W/") ? 2 : 0) : "";
    etag += *etag == '"';
    size_t length = 0;
    while (g_ascii_isgraph(etag[length]) && etag[length] != '"')
        length++;
    if (!length || length >= sizeof stamp->text || etag[length - 1] == '*' ||
        (etag[length] && !g_str_equal(etag + length, "\"")))
        return error_new(ERROR_PROTOCOL, "the server's reply has no usable ETag");
    *stamp = (struct stamp){0};
    memcpy(stamp->text, etag, length);
    return NULL;
}
