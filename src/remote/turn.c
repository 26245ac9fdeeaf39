#include "remote/turn.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/scope.h"
#include "remote/records.h"

/* An announcement is named NUMBER-LEASE-WRITER-TAG. */

/* A large record gets a longer lease, enough to be sent at this rate. */
#define BYTES_PER_SECOND (64 * KIB)
#define LONGEST_TURN (12 * 3600 * SECOND)

/* Whether its writer may still be creating this record. `seen` has the time of clock_boot at which
 * each announcement was first listed. */
static bool is_rival(const struct record_head *head, GHashTable *seen, const char *name)
{
    g_auto(GStrv) parts = g_strsplit(name, "-", 4);
    int64_t lease;
    if (g_strv_length(parts) < 4 || g_ascii_strtoll(name, NULL, 10) < head->number ||
        !g_ascii_string_to_signed(parts[1], 10, 0, LONGEST_TURN, &lease, NULL) ||
        g_str_equal(parts[2], head->writer))
        return false;
    int64_t now = clock_boot(), *first = g_hash_table_lookup(seen, name);
    if (!first)
        g_hash_table_insert(seen, g_strdup(name), first = g_memdup2(&now, sizeof now));
    return now - *first < lease + lease / 8;
}

void turn_end(struct store *store, const char *announcement)
{
    g_autofree char *key = path_join(STORE_TURNS, announcement);
    log_error(LOG_INFO, error_ignore(store->ops->remove(store, key), ERROR_ABSENT));
}

static struct error *announce(struct store *store, const struct record_head *head, GHashTable *seen,
                              const char *name, bool *alone)
{
    g_autofree char *key = path_join(STORE_TURNS, name);
    g_autoptr(GPtrArray) entries = NULL;
    struct store_source nothing = store_source_from_memory("", 0);
    bool listed = false;
    TRY(put_hidden(store, key, &nothing, &(struct store_item){0}));
    TRY(store_list(store, STORE_TURNS, &entries));
    *alone = true;
    FOR_EACH(struct store_entry, entry, entries) {
        if (g_str_equal(entry->name, name))
            listed = true;
        else if (is_rival(head, seen, entry->name))
            *alone = false;
        else
            turn_end(store, entry->name);
    }
    /* A listing that lags behind would hide a rival too. */
    return listed ? NULL : error_new(ERROR_RETRYABLE, "the store does not list %s yet", key);
}

struct error *turn_take(struct store *store, const struct record_head *head, int64_t size,
                        struct lease *lease, char **announcement)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    /* A record that is staged and then copied takes twice as many requests. */
    bool is_copied = store_has(store, STORE_OBJECTS) && !store_puts_safely(store);
    int64_t length = (is_copied ? 2 : 1) * head->lease + size / BYTES_PER_SECOND * SECOND;
    for (unsigned round = 0;; round++) {
        g_autofree char *tag = random_name(),
                        *name = g_strdup_printf("%012" PRId64 "-%" PRId64 "-%s-%.8s", head->number,
                                                length, head->writer, tag);
        *lease = (struct lease){.renewed = clock_boot(), .length = length};
        bool alone = false;
        struct error *error = announce(store, head, seen, name, &alone);
        if (!error && alone) {
            *announcement = g_steal_pointer(&name);
            return NULL;
        }
        turn_end(store, name);
        TRY(error);
        clock_sleep(clock_backoff(MIN(round, 4)));
    }
}
