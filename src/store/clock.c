#include "store/clock.h"

#define FRESH_FOR (300 * SECOND)
/* Two quartz clocks part by less than one part in this many. */
#define DRIFT 10000
/* Beyond this, a time from the store could overflow the sums that are made with it. */
#define LATEST_TIME (INT64_MAX / 4 * 3)

static struct error *write_scratch(struct store *store, const char *key, const char *text,
                                   struct store_item *item)
{
    TRY(store_put_text(store, key, text, item));
    /* A refusal to look leaves the clock unknown. */
    return item->mtime ? NULL : error_ignore(store->ops->stat(store, key, item), ERROR_PERMANENT);
}

/* An ETag may be finer than the time beside it. Then it changes within one second. */
static struct error *try_fine_stamps(struct store *store, const char *key, struct store_item before)
{
    static const char *const texts[] = {"later", "again"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        struct store_item after = {0};
        clock_sleep(FINE_TICK);
        TRY(write_scratch(store, key, texts[i], &after));
        if (after.mtime == before.mtime) {
            if (!store_same_file(&before, &after))
                store->clock.tick = FINE_TICK;
            break;
        }
        before = after;
    }
    return NULL;
}

struct error *store_clock_measure(struct store *store, const char *key)
{
    struct store_item item = {0};
    bool is_first = !store_clock_is_known(store);
    int64_t began = clock_boot();
    TRY(write_scratch(store, key, "probe", &item));
    int64_t ended = clock_boot();
    if (item.mtime <= 0 || item.mtime > LATEST_TIME)
        return NULL;
    bool fine = item.mtime % SECOND != 0;
    store->clock.least = item.mtime - ended;
    store->clock.most = item.mtime - began + (fine ? FINE_TICK : LONGEST_TICK);
    store->clock.read_at = ended;
    if (fine)
        store->clock.tick = FINE_TICK;
    else if (is_first && store_has(store, STORE_DIRECTORIES) && !store_has(store, STORE_SETS_TIME))
        return error_ignore(try_fine_stamps(store, key, item), ERROR_PERMANENT);
    return NULL;
}

struct error *store_clock_refresh(struct store *store)
{
    if (!store_clock_is_known(store) || clock_boot() - store->clock.read_at < FRESH_FOR)
        return NULL;
    g_autofree char *key = store_scratch_key(store, "");
    AUTO_ERROR *error = store_clock_measure(store, key);
    if (error_is(error, ERROR_RETRYABLE))
        return g_steal_pointer(&error);
    error_free(store->ops->remove(store, key));
    return NULL;
}

struct store_time store_clock_now(const struct store *store)
{
    if (!store_clock_is_known(store)) {
        int64_t wall = clock_wall();
        return (struct store_time){wall, wall};
    }
    int64_t now = clock_boot(), age = now - store->clock.read_at;
    int64_t drift = age < FRESH_FOR ? 0 : age / DRIFT;
    return (struct store_time){now + store->clock.least - drift, now + store->clock.most + drift};
}
