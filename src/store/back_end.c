#include "store/back_end.h"

#include "base/io.h"
#include "base/path.h"
#include "base/text.h"

#define MAX_QUOTE 300
#define CHUNK (256 * KIB)

struct error *store_check_key(const char *key)
{
    return !*key || path_is_safe(key)
               ? NULL
               : error_new(ERROR_INVALID, "this is no path below the store's root");
}

struct error *store_about(struct error *error, const char *action, const char *key)
{
    return error_wrap(error, "%s %s", action, *key ? key : "the root");
}

struct error *store_cancellation(void)
{
    return error_new(ERROR_INTERRUPTED, "the request was cancelled");
}

struct error *store_silence(int64_t duration)
{
    g_autofree char *text = text_duration(duration);
    return error_new(ERROR_TIMED_OUT, "no answer from the server for %s", text);
}

char *store_quote(const char *words)
{
    g_autofree char *start = g_strndup(words, MAX_QUOTE);
    return text_printable(g_strstrip(g_strdelimit(start, "\r\n", ' ')));
}

struct error *store_source_peek(const struct store *store, const struct store_source *source,
                                const struct store_sink *sink)
{
    g_autofree char *buffer = g_malloc(MIN(source->size, CHUNK));
    for (int64_t offset = 0; offset < source->size; offset += CHUNK) {
        size_t length = MIN(CHUNK, source->size - offset);
        TRY(store->cancelled
                ? store_cancellation()
                : (source->peek ?: source->read)(source->context, buffer, length, offset));
        TRY(sink->write(sink->context, buffer, length));
    }
    return NULL;
}
