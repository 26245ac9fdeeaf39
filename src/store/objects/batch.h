/* One call of remove_many, which may take many requests. Its caller has looked at the users' files
 * just before, and holds a lease. Both must still count when each request leaves. */
#pragma once

#include "store/store.h"

struct batch {
    struct store *store;
    const char *const *keys;
    size_t count;
    struct error **refusals;
    int64_t began; /* by clock_steady */
};

/* Clears the refusals. */
struct batch batch_begin(struct store *store, const char *const *keys, size_t count,
                         struct error **refusals);
/* Passes the call's outcome on. After an error there are no refusals. */
struct error *batch_end(const struct batch *batch, struct error *outcome);

/* Runs a step for each key, side by side and under this thread's lease. */
struct error *batch_for_each(const struct batch *batch,
                             struct error *(*step)(void *context, size_t index), void *context);

/* ERROR_BUSY if the caller must look at this key again before it may be deleted. */
struct error *batch_check_look(const struct batch *batch, size_t index);

/* Takes what a request for one key has given. Returns only what ends the whole call. */
struct error *batch_note(const struct batch *batch, size_t index, struct error *outcome);
