/* The store's own clock, as the times of the files that are written there show it. It need not be
 * ours: it may be wrong, or in a local time zone. Any thread may call. The reading is a few atomics
 * in the store. */
#pragma once

#include "base/clock.h"
#include "store/store.h"

/* The coarsest tick among clocks that show fractions of a second. */
#define FINE_TICK (16 * MILLISECOND)
#define LONGEST_TICK (2 * SECOND)

/* Writes a scratch file of five bytes, which is then the caller's, and reads the clock from it. */
struct error *store_clock_measure(struct store *store, const char *key);

/* Measures again if the last reading is old. Only an outage is an error. */
struct error *store_clock_refresh(struct store *store);

/* A mount that has written nothing has no reading, nor has a store that tells no times. */
static inline bool store_clock_is_known(const struct store *store)
{
    return store->clock.read_at != 0;
}

/* Between which times the store's clock is now. Without a reading, both are this machine's time. */
struct store_time {
    int64_t earliest, latest;
};
struct store_time store_clock_now(const struct store *store);
