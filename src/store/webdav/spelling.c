#include "store/webdav/spelling.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"

static bool is_fit_for_stamp(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!g_ascii_isgraph(text[i]) || text[i] == '*')
            return false;
    return length > 0 && length < sizeof(struct stamp);
}

/* Apache calls an ETag weak for a second after a write, and then the same one strong. */
struct stamp webdav_stamp(const char *etag, int64_t mtime)
{
    struct stamp stamp = {0};
    if (!etag) {
        g_snprintf(stamp.text, sizeof stamp.text, "%" PRId64, mtime / SECOND);
        return stamp;
    }
    etag += g_str_has_prefix(etag, "W/") ? strlen("W/") : 0;
    etag += *etag == '"';
    size_t length = strlen(etag) - g_str_has_suffix(etag, "\"");
    if (is_fit_for_stamp(etag, length))
        memcpy(stamp.text, etag, length);
    else
        g_strlcpy(stamp.text, sha256_of(etag, length).hex, sizeof stamp.text);
    return stamp;
}

GStrv webdav_href_names(const char *href)
{
    const char *server = *href == '/' ? NULL : strstr(href, "://");
    g_auto(GStrv) parts =
        g_strsplit(server ? strchrnul(server + strlen("://"), '/') : href, "/", -1);
    GPtrArray *names = g_ptr_array_new();
    /* Some servers leave a percent sign as it is. */
    for (char **part = parts; *part; part++)
        if (**part)
            g_ptr_array_add(names, g_uri_unescape_string(*part, NULL) ?: g_strdup(*part));
    g_ptr_array_add(names, NULL);
    return (GStrv)g_ptr_array_free(names, FALSE);
}
