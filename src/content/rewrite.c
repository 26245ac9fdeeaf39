#include "content/rewrite.h"

#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "store/clock.h"
#include "store/stamp.h"

#define SHORT_WAIT (2 * FINE_TICK)

bool rewrite_is_possible(const struct store *store, const struct place *place)
{
    return !store_has(store, STORE_OBJECTS) && !path_within(place->path, STORE_META);
}

bool rewrite_await_tick(struct store *store, const struct place *place, struct blocks *blocks)
{
    struct store_item item = item_of_place(place);
    int64_t rest =
        blocks_know(blocks, FACT_STAMP_RESTED) ? 0 : stamp_time_to_rest(store, &item, place->noted);
    if (blocks_size(blocks) <= BLOCK_SIZE &&
        (rest > SHORT_WAIT || stamp_tick(store, &item) == TICK_UNKNOWN))
        return false;
    for (int64_t end = clock_steady() + rest;
         rest > 0 && !blocks_know(blocks, FACT_STAMP_RESTED) && !store->cancelled;
         rest = end - clock_steady()) {
        blocks_note_progress(blocks);
        clock_sleep(MIN(rest, SHORT_WAIT));
    }
    blocks_learn(blocks, FACT_STAMP_RESTED);
    return true;
}

struct error *rewrite_read_again(struct store *store, const char *key, const void *data,
                                 int64_t size)
{
    g_autoptr(GBytes) first = g_bytes_new_static(data, size), second = NULL;
    TRY(store_get_bytes(store, key, size, &second));
    return g_bytes_equal(first, second)
               ? NULL
               : error_new(ERROR_RETRYABLE, "%s is being written on the store", key);
}

struct look {
    struct store *store;
    const char *key;
    struct pool *thread;
    struct store_item found;
    struct error *error;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool answered;
};

static void run_look(void *argument)
{
    struct look *look = argument;
    look->error = store_look(look->store, look->key, &look->found);
    LOCKED(&look->lock);
    look->answered = true;
    pthread_cond_signal(&look->changed);
}

struct look *look_begin(struct store *store, const char *key)
{
    struct look *look = NEW(struct look, .store = store, .key = key, .thread = pool_new(1),
                            .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER);
    pool_submit(look->thread, run_look, look, false);
    return look;
}

bool look_await(struct look *look, int64_t deadline)
{
    LOCKED(&look->lock);
    while (!look->answered && clock_wait(&look->changed, &look->lock, deadline)) {
    }
    return look->answered;
}

struct error *look_end(struct look *look, struct store_item *found)
{
    pool_free(look->thread);
    struct error *error = look->error;
    *found = look->found;
    g_free(look);
    return error;
}
