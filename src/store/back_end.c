#include "store/back_end.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/text.h"

#define MAX_QUOTE 300

void *store_new(size_t size, const struct store_ops *ops, unsigned capabilities,
                const struct store_config *config)
{
    struct store *store = g_malloc0(size);
    store->ops = ops;
    store->capabilities = capabilities;
    /* A disk of this machine has no round trips to hide. */
    store->connections = config->connections ?: store_has(store, STORE_LOCAL_OWNERS) ? 8 : 32;
    store->stall_timeout = config->stall_timeout ?: 30 * SECOND;
    store->helpers = pool_new(store->connections);
    return store;
}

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

struct error *store_changed_while_read(void)
{
    return error_new(ERROR_RETRYABLE, "the file changed while it was read");
}

struct error *store_silence(int64_t duration)
{
    g_autofree char *text = text_duration(duration);
    return error_new(ERROR_TIMED_OUT, "no answer from the server for %s", text);
}

struct error *store_changed_before_copy(const struct store_range *from)
{
    return error_new(ERROR_CONFLICT, "copy %s: it has changed", from->key);
}

struct error *store_pause(const struct store *store, int64_t duration)
{
    int64_t end = clock_steady() + duration;
    for (int64_t left; !store->cancelled && (left = end - clock_steady()) > 0;)
        clock_sleep(MIN(left, STORE_WATCH_INTERVAL));
    return store->cancelled ? store_cancellation() : NULL;
}

char *store_quote(const char *words)
{
    g_autofree char *start = g_strndup(words, MAX_QUOTE);
    return text_printable(g_strstrip(g_strdelimit(start, "\r\n", ' ')));
}
