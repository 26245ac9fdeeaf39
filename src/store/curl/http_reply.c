/* The head of an HTTP reply. */
#include <string.h>

#include "base/clock.h"
#include "store/curl/http.h"

void http_reply_clear(struct http_reply *reply)
{
    if (reply->headers)
        g_hash_table_unref(reply->headers);
    if (reply->body)
        g_string_free(reply->body, TRUE);
    *reply = (struct http_reply){0};
}

/* The head is copied, because its link goes back to the pool before the caller has read it. */
void http_reply_take_head(struct http_reply *reply, CURL *easy)
{
    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    if (reply->headers || !status)
        return;
    reply->status = (int)status;
    reply->headers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (struct curl_header *each = NULL;
         (each = curl_easy_nextheader(easy, CURLH_HEADER, -1, each));)
        g_hash_table_insert(reply->headers, g_ascii_strdown(each->name, -1), g_strdup(each->value));
}

const char *http_header(const struct http_reply *reply, const char *name)
{
    return reply->headers ? g_hash_table_lookup(reply->headers, name) : NULL;
}

int64_t http_header_time(const struct http_reply *reply, const char *name)
{
    const char *text = http_header(reply, name);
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
