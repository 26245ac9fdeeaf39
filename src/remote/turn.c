#include "remote/turn.h"

#include <inttypes.h>

#include "base/lease.h"
#include "base/log.h"
#include "base/scope.h"

#include "remote/records.h"

/* An announcement is named NUMBER-LEASE-WRITER-TAG. */
#define TURNS STORE_META "/turn"
/* A large record gets a longer lease, enough to be sent at this rate. */
#define BYTES_PER_SECOND (64 * KIB)
#define LONGEST_TURN (12 * 3600 * SECOND)

struct contest {
    struct store *store;
    const struct record_head *head;
    GHashTable *first_seen; /* a rival's announcement to a time of clock_boot */
};

/* Whether its writer may still be creating this record. */
static bool is_rival(struct contest *contest, const char *name)
{
    g_auto(GStrv) parts = g_strsplit(name, "-", 4);
    int64_t lease;
    if (g_strv_length(parts) < 4 || g_ascii_strtoll(name, NULL, 10) < contest->head->number ||
        !g_ascii_string_to_signed(parts[1], 10, 0, LONGEST_TURN, &lease, NULL) ||
        g_str_equal(parts[2], contest->head->writer))
        return false;
    int64_t now = clock_boot(), *first = g_hash_table_lookup(contest->first_seen, name);
    if (!first)
        g_hash_table_insert(contest->first_seen, g_strdup(name),
                            first = g_memdup2(&now, sizeof now));
    return now - *first < lease + lease / 8;
}

static void withdraw(struct store *store, const char *name)
{
    g_autofree char *key = path_join(TURNS, name);
    log_error(LOG_INFO, error_ignore(store->ops->remove(store, key), ERROR_ABSENT));
}

static struct error *announce(struct contest *contest, const char *name, bool *alone)
{
    g_autofree char *key = path_join(TURNS, name);
    g_autoptr(GPtrArray) entries = NULL;
    struct store_source nothing = store_source_from_memory("", 0);
    bool listed = false;
    TRY(put_hidden(contest->store, key, &nothing, &(struct store_item){0}));
    TRY(store_list(contest->store, TURNS, &entries));
    *alone = true;
    FOR_EACH(struct store_entry, entry, entries) {
        if (g_str_equal(entry->name, name))
            listed = true;
        else if (is_rival(contest, entry->name))
            *alone = false;
        else
            withdraw(contest->store, entry->name);
    }
    /* A listing that lags behind would hide a rival too. */
    return listed ? NULL : error_new(ERROR_RETRYABLE, "the store does not list %s yet", key);
}

struct error *turn_take(struct store *store, const struct record_head *head, int64_t size,
                        struct error *(*create)(void *context), void *context)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    int64_t length = head->lease + size / BYTES_PER_SECOND * SECOND;
    for (unsigned round = 0;; round++) {
        g_autofree char *tag = random_name(),
                        *name = g_strdup_printf("%012" PRId64 "-%" PRId64 "-%s-%.8s", head->number,
                                                length, head->writer, tag);
        struct lease lease = {.renewed = clock_boot(), .length = length};
        bool alone = false;
        struct error *error = announce(&(struct contest){store, head, seen}, name, &alone);
        const struct lease *before = lease_bind(&lease);
        error = error || !alone ? error : create(context);
        lease_bind(before);
        /* A request that got no answer may still arrive, so its announcement must stay. */
        if (!alone || !error_is(error, ERROR_RETRYABLE))
            withdraw(store, name);
        if (error || alone)
            return error;
        clock_sleep(clock_backoff(MIN(round, 4)));
    }
}
