#include "store/objects/request.h"

#include <stdarg.h>

#include "base/clock.h"

#define TOLERATED_SKEW (240 * SECOND)

void request_header(GPtrArray **headers, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    *headers = *headers ?: g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(*headers, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

void request_parameter(GString **query, const char *name, const char *value)
{
    *query = *query ? g_string_append_c(*query, '&') : g_string_new(NULL);
    g_string_append_printf(*query, "%s=", name);
    g_string_append_uri_escaped(*query, value, NULL, FALSE);
}

GPtrArray *request_copy_headers(const GPtrArray *headers)
{
    GPtrArray *copy = g_ptr_array_new_with_free_func(g_free);
    for (unsigned i = 0; headers && i < headers->len; i++)
        g_ptr_array_add(copy, g_strdup(headers->pdata[i]));
    return copy;
}

bool request_correct_clock(const struct http_reply *reply, int64_t used, atomic_llong *offset)
{
    int64_t theirs = http_time(http_header(reply, "date")), right = theirs - clock_wall();
    bool was_wrong = theirs && theirs < INT64_MAX / 2 && ABS(right - used) >= TOLERATED_SKEW;
    if (was_wrong)
        *offset = right;
    return was_wrong;
}
