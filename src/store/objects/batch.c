#include "store/objects/batch.h"

#include "base/clock.h"
#include "base/lease.h"
#include "base/path.h"
#include "base/pool.h"

#define LOOK_LASTS SECOND

struct batch batch_begin(struct store *store, const char *const *keys, size_t count,
                         struct error **refusals)
{
    for (size_t i = 0; i < count; i++)
        refusals[i] = NULL;
    return (struct batch){store, keys, count, refusals, clock_steady()};
}

struct error *batch_end(const struct batch *batch, struct error *outcome)
{
    for (size_t i = 0; outcome && i < batch->count; i++)
        g_clear_pointer(&batch->refusals[i], error_free);
    return outcome;
}

struct leased_step {
    const struct lease *lease;
    struct error *(*run)(void *context, size_t index);
    void *context;
};

static struct error *run_under_lease(void *context, size_t index)
{
    const struct leased_step *step = context;
    const struct lease *before = lease_bind(step->lease);
    struct error *error = step->run(step->context, index);
    lease_bind(before);
    return error;
}

struct error *batch_for_each(const struct batch *batch,
                             struct error *(*step)(void *context, size_t index), void *context)
{
    struct leased_step leased = {lease_bind(NULL), step, context};
    lease_bind(leased.lease);
    return pool_for(batch->store->helpers, batch->count, run_under_lease, &leased);
}

/* A single key can go no sooner, and the back end looks at a directory's markers itself. */
struct error *batch_check_look(const struct batch *batch, size_t index)
{
    const char *key = batch->keys[index];
    if (batch->count == 1 || path_within(key, STORE_META) || g_str_has_suffix(key, "/") ||
        clock_steady() - batch->began <= LOOK_LASTS)
        return NULL;
    return error_new(ERROR_BUSY, "the deletions take so long that the rest needs another look");
}

struct error *batch_note(const struct batch *batch, size_t index, struct error *outcome)
{
    if (error_is(outcome, ERROR_RETRYABLE))
        return outcome;
    struct error **refusal = &batch->refusals[index];
    *refusal = error_first(*refusal, error_ignore(outcome, ERROR_ABSENT));
    return NULL;
}
