#include "content/steady.h"

#include <errno.h>
#include <semaphore.h>

#include "base/path.h"
#include "store/clock.h"
#include "store/stamp.h"

#define SHORT_WAIT (2 * FINE_TICK)

bool steady_may_be_rewritten(const struct store *store, const struct place *place)
{
    return !store_has(store, STORE_OBJECTS) && !path_within(place->path, STORE_META);
}

bool steady_await(struct store *store, const struct place *place, struct cached *cached)
{
    struct store_item item = item_of_place(place);
    int64_t rest = cached->rested ? 0 : stamp_time_to_rest(store, &item, place->noted);
    if (cached->size <= BLOCK_SIZE &&
        (rest > SHORT_WAIT || stamp_tick(store, &item) == TICK_UNKNOWN))
        return false;
    for (int64_t end = clock_steady() + rest; rest > 0 && !cached->rested && !store->cancelled;
         rest = end - clock_steady()) {
        cached->progress = clock_steady();
        g_usleep(MIN(rest, SHORT_WAIT) / 1000);
    }
    cached->rested = true;
    return true;
}

struct error *steady_read_again(struct store *store, const char *key, const void *data,
                                int64_t size)
{
    g_autoptr(GBytes) first = g_bytes_new_static(data, size), second = NULL;
    TRY(store_get_bytes(store, key, size, &second));
    return g_bytes_equal(first, second)
               ? NULL
               : error_new(ERROR_RETRYABLE, "%s is being written on the store", key);
}

struct steady_look {
    struct store *store;
    const char *key;
    struct store_item found;
    pthread_t thread;
    sem_t answered;
};

static void *run_look(void *argument)
{
    struct steady_look *look = argument;
    struct error *error = store_look(look->store, look->key, &look->found);
    sem_post(&look->answered);
    return error;
}

struct steady_look *steady_look_begin(struct store *store, const char *key)
{
    struct steady_look *look = g_new(struct steady_look, 1);
    *look = (struct steady_look){.store = store, .key = key};
    sem_init(&look->answered, 0, 0);
    look->thread = thread_start(run_look, look);
    return look;
}

bool steady_look_await(struct steady_look *look, int64_t patience)
{
    struct timespec deadline = clock_to_timespec(clock_steady() + patience);
    return sem_clockwait(&look->answered, CLOCK_MONOTONIC, &deadline) == 0;
}

struct error *steady_look_end(struct steady_look *look, struct store_item *found)
{
    void *error;
    pthread_join(look->thread, &error);
    *found = look->found;
    sem_destroy(&look->answered);
    g_free(look);
    return error;
}
