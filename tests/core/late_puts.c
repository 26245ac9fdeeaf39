/* Requests that the server completes after their caller has given up, and perhaps after its death:
 * any put, and any other change to a real name on an object store.
 *
 * One that lands after later changes does harm. Until the writer has undone that, the checks of the
 * store get what the name had before. */
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "tests/core/world.h"
#include "tests/support/memory_store.h"

#define SILENCE (700 * MILLISECOND)
#define LATEST (3000 * SECOND)

struct late_put {
    struct memory_server *server;
    char *key;
    GBytes *data; /* NULL for a deletion */
    int64_t mtime;
    struct store_item *expect;
    unsigned calls_left; /* by anybody, until it lands */
    int64_t sent;
    unsigned refusals; /* by then */
    bool is_overtaken; /* on a real name: by another change, or by a sync */
    unsigned number;   /* of its landing, if that has done harm */
    struct memory_node *replaced;
};

static GList *under_way, *harmful;
static unsigned landings;
static GHashTable *doubted_deletions;

static const char *const *targets_of(const struct store_call *call, size_t *count)
{
    bool writes = g_strv_contains(
        (const char *[]){"put", "append", "upload_finish", "remove", NULL}, call->name);
    *count = call->keys ? call->count : 1;
    return call->keys ?: writes ? &call->key : &call->other;
}

static bool changes(const struct store_call *call, const char *key)
{
    size_t count;
    const char *const *keys = targets_of(call, &count);
    while (count > 0 && !g_str_equal(keys[count - 1], key))
        count--;
    return count > 0;
}

static bool is_real_name(const char *key)
{
    return *key && !path_within(key, STORE_META) && !g_str_has_suffix(key, "/") &&
           memory_server_has(world.server, MEMORY_OBJECTS);
}

bool late_puts_can_take(const struct store_call *call)
{
    size_t count;
    return (g_str_equal(call->name, "put") && !world.fault_needs_real_name) ||
           (!g_str_equal(call->name, "upload_part") && is_real_name(*targets_of(call, &count)));
}

/* The server has begun, so it needs neither the source nor the parts any more. */
static void take_content(const struct store_call *call, struct late_put *put)
{
    MEMORY_LOCKED(put->server);
    if (g_str_equal(call->name, "copy")) {
        const struct memory_node *source = memory_find(put->server, call->key);
        bool is_intact = source && !source->is_archived &&
                         (!*call->detail || g_str_equal(call->detail, source->etag.text));
        put->data = is_intact ? g_bytes_ref(source->data) : NULL;
        put->mtime = is_intact ? source->mtime : 0;
    } else if (g_str_equal(call->name, "upload_finish")) {
        put->data = memory_join_parts(put->server, &(struct store_upload){call->key, call->detail},
                                      call->count);
        put->mtime = g_ascii_strtoll(call->detail, NULL, 10);
    }
}

struct error *late_puts_add(const struct store_call *call, GBytes *data, int64_t mtime,
                            const struct store_item *expect)
{
    static const unsigned delays[] = {8, 100, 1000, 1000};
    size_t count;
    const char *const *keys = targets_of(call, &count);
    for (size_t i = 0; i < count; i++) {
        struct late_put put = {memory_server_of(call->store),
                               g_strdup(keys[i]),
                               data,
                               mtime,
                               g_memdup2(expect, sizeof *expect),
                               1 + scheduler_random(delays[scheduler_random(G_N_ELEMENTS(delays))]),
                               clock_wall(),
                               .refusals = world.refusals};
        take_content(call, &put);
        if (put.data || (g_str_has_prefix(call->name, "remove") && is_real_name(put.key)))
            under_way = g_list_append(under_way, g_memdup2(&put, sizeof put));
    }
    clock_sleep(SILENCE);
    /* Only a failure that is no timeout is tried again at once. */
    return world.holds_late_puts || scheduler_random(2)
               ? error_new(ERROR_RETRYABLE, "injected: 504 the gateway has given up")
               : error_new(ERROR_TIMED_OUT, "injected: no reply in time");
}

static struct late_put *find(const GList *list, const char *key)
{
    while (list && !g_str_equal(((struct late_put *)list->data)->key, key))
        list = list->next;
    return list ? list->data : NULL;
}

bool late_puts_aim_at(const char *key)
{
    return find(under_way, key);
}

static bool has_its_effect(const struct late_put *put)
{
    GBytes *now = memory_server_get(put->server, put->key);
    return now && put->data ? g_bytes_equal(now, put->data) : now == put->data;
}

/* The manual promises nothing where the store has refused the spare copy. An outside write that the
 * writer has had no time to see is lost too. */
static bool is_beyond_help(const struct late_put *put)
{
    return put->refusals != world.refusals || world.trouble > TROUBLE_OUTAGE || world.is_racing ||
           clock_wall() - put->sent > LATEST || find(harmful, put->key);
}

static struct memory_node *copy_node(const struct late_put *put)
{
    MEMORY_LOCKED(put->server);
    const struct memory_node *node = memory_find(put->server, put->key);
    if (node)
        g_bytes_ref(node->data);
    return g_memdup2(node, sizeof *node);
}

static void land(struct late_put *put)
{
    under_way = g_list_remove(under_way, put);
    bool harms = put->is_overtaken && !has_its_effect(put);
    if (harms && is_beyond_help(put))
        return;
    run_note("# the late %s lands on %s", put->data ? "put" : "deletion", put->key);
    put->replaced = harms ? copy_node(put) : NULL;
    if (put->data)
        memory_land(put->server, put->key, put->data, put->mtime, put->expect);
    else
        memory_server_put(put->server, put->key, NULL);
    if (!harms || !has_its_effect(put))
        return;
    run_note("# and does harm");
    put->number = ++landings;
    harmful = g_list_append(harmful, put);
    world_drop_follower(); /* it takes this for an outside change */
}

void late_puts_note_deletion(const struct store_call *call)
{
    size_t count;
    const char *const *keys = targets_of(call, &count);
    if (!g_str_has_prefix(call->name, "remove"))
        return;
    doubted_deletions = doubted_deletions ?: g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++)
        if (is_real_name(keys[i]))
            g_hash_table_add(doubted_deletions, (char *)g_intern_string(keys[i]));
}

bool late_puts_may_delete(const char *key)
{
    return doubted_deletions && g_hash_table_contains(doubted_deletions, key);
}

/* A store that is full may have refused the copy that was to undo it. */
static bool ends_harm(const struct store_call *call, const struct late_put *put)
{
    return call->fault != FAULT_LATE && changes(call, put->key) &&
           (world.trouble != TROUBLE_FULL || g_str_has_prefix(call->name, "remove") ||
            !has_its_effect(put));
}

/* Nothing does more harm than to land just after another change to its key. */
void late_puts_follow(const struct store_call *call)
{
    for (GList *link = harmful, *next; link; link = next) {
        next = link->next;
        if (ends_harm(call, link->data))
            harmful = g_list_delete_link(harmful, link);
    }
    for (GList *link = under_way, *next; link; link = next) {
        struct late_put *put = link->data;
        next = link->next;
        bool is_changed = call->fault != FAULT_LATE && changes(call, put->key);
        bool is_real = is_real_name(put->key);
        put->is_overtaken |= is_changed && is_real;
        bool is_waiting = is_real && (world.holds_late_puts || has_its_effect(put));
        if ((!world.holds_late_puts && --put->calls_left == 0) ||
            (is_changed && !is_waiting && scheduler_random(2)))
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

void late_puts_land_within(unsigned calls)
{
    world.holds_late_puts = false;
    for (GList *link = under_way; link; link = link->next)
        ((struct late_put *)link->data)->calls_left = calls;
}

void late_puts_note_sync(void)
{
    for (GList *link = under_way; link; link = link->next) {
        struct late_put *put = link->data;
        put->is_overtaken = is_real_name(put->key);
    }
}

unsigned late_puts_harms(void)
{
    return landings;
}

bool late_puts_are_undone(unsigned harms)
{
    return !harmful || ((struct late_put *)harmful->data)->number > harms;
}

void late_puts_hide_harm(void (*show)(void *context, const char *key, GBytes *data), void *context)
{
    for (const GList *link = harmful; link; link = link->next) {
        const struct late_put *put = link->data;
        show(context, put->key, put->replaced ? put->replaced->data : NULL);
    }
}

void late_puts_spare_successor(void)
{
    for (; harmful; harmful = g_list_delete_link(harmful, harmful)) {
        const struct late_put *put = harmful->data;
        MEMORY_LOCKED(put->server);
        memory_remove(put->server, put->key);
        if (put->replaced)
            *memory_add(put->server, put->key, NULL) = *put->replaced;
    }
    for (GList *link = under_way, *next; link; link = next) {
        const struct late_put *put = link->data;
        next = link->next;
        if (is_real_name(put->key) && (put->is_overtaken || !world.holds_late_puts))
            under_way = g_list_delete_link(under_way, link);
    }
}
