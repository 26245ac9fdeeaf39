/* What the head of an HTTP reply says. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "store/curl/http.h"

const char *http_header(const struct http_reply *reply, const char *name)
{
    return reply->headers ? g_hash_table_lookup(reply->headers, name) : NULL;
}

int64_t http_time(const char *text)
{
    time_t seconds = text ? curl_getdate(text, NULL) : -1;
    return seconds < 0 ? 0 : clock_from_timespec((struct timespec){.tv_sec = seconds});
}

static bool parse_count(const char *text, int64_t *count)
{
    return text && g_ascii_string_to_signed(text, 10, 0, INT64_MAX - 1, count, NULL);
}

bool http_extent(const struct http_reply *reply, struct http_extent *extent)
{
    if (reply->status != 206) {
        extent->offset = 0;
        if (!parse_count(http_header(reply, "content-length"), &extent->total))
            return false;
        extent->size = extent->total;
        return true;
    }
    const char *range = http_header(reply, "content-range");
    g_auto(GStrv) fields = g_strsplit_set(range ? range : "", " -/", 5);
    int64_t last;
    if (g_strv_length(fields) != 4 || strcmp(fields[0], "bytes") != 0 ||
        !parse_count(fields[1], &extent->offset) || !parse_count(fields[2], &last) ||
        !parse_count(fields[3], &extent->total))
        return false;
    extent->size = last - extent->offset + 1;
    return extent->size > 0 && last < extent->total;
}

char *http_range(const struct http_download *download)
{
    int64_t offset = download->offset, size = download->size;
    if (size > 0)
        return g_strdup_printf("range: bytes=%" PRId64 "-%" PRId64, offset, offset + size - 1);
    return offset ? g_strdup_printf("range: bytes=%" PRId64 "-", offset) : NULL;
}

struct error *http_check_range(const struct http_download *download, struct http_extent extent,
                               int64_t *length)
{
    int64_t rest = MAX(extent.total - download->offset, 0);
    *length = download->size < 0 ? rest : MIN(download->size, rest);
    if (extent.size == *length && (!extent.size || extent.offset == download->offset))
        return NULL;
    return error_new(ERROR_PROTOCOL,
                     "the server does not send the range that was asked for: it must honour Range");
}
