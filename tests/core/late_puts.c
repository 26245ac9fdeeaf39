/* Puts that the server completes after their caller has given up, and perhaps after its death. */
#include "base/path.h"
#include "tests/core/world.h"
#include "tests/support/memory_store.h"

#define SILENCE (700 * MILLISECOND)

struct late_put {
    struct memory_server *server;
    char *key;
    GBytes *data;
    int64_t mtime;
    struct store_item *expect;
    unsigned calls_left; /* by anybody, until it lands */
};

static GList *under_way;

struct error *late_puts_add(const struct store_call *call, GBytes *data, int64_t mtime,
                            const struct store_item *expect)
{
    static const unsigned delays[] = {8, 100, 1000, 1000};
    struct late_put put = {memory_server_of(call->store),
                           g_strdup(call->key),
                           data,
                           mtime,
                           g_memdup2(expect, sizeof *expect),
                           1 + scheduler_random(delays[scheduler_random(G_N_ELEMENTS(delays))])};
    under_way = g_list_append(under_way, g_memdup2(&put, sizeof put));
    clock_sleep(SILENCE);
    /* Only a failure that is no timeout is tried again at once. */
    return world.holds_late_puts || scheduler_random(2)
               ? error_new(ERROR_RETRYABLE, "injected: 504 the gateway has given up")
               : error_new(ERROR_TIMED_OUT, "injected: no reply in time");
}

bool late_puts_aim_at(const char *key)
{
    for (const GList *link = under_way; link; link = link->next)
        if (g_str_equal(((struct late_put *)link->data)->key, key))
            return true;
    return false;
}

static void land(struct late_put *put)
{
    run_note("# the late put lands on %s", put->key);
    under_way = g_list_remove(under_way, put);
    memory_land(put->server, put->key, put->data, put->mtime, put->expect);
}

/* Nothing does more harm than to land just after the next write to its key. Under a real
 * name it lands then at the latest, since nothing could keep it from undoing later commits. */
static bool is_overtaken(const struct late_put *put, const struct store_call *call)
{
    bool writes = g_str_equal(call->name, "put") || g_str_equal(call->name, "append") ||
                  g_str_equal(call->name, "upload_finish");
    return call->fault != FAULT_LATE && g_str_equal(put->key, writes ? call->key : call->other) &&
           (!path_within(put->key, STORE_META) || scheduler_random(2));
}

void late_puts_follow(const struct store_call *call)
{
    for (GList *link = under_way, *next; link; link = next) {
        struct late_put *put = link->data;
        next = link->next;
        if ((!world.holds_late_puts && --put->calls_left == 0) || is_overtaken(put, call))
            land(put);
    }
}

bool late_puts_land(void)
{
    bool any = under_way;
    while (under_way)
        land(under_way->data);
    return any;
}
