#include "store/objects/conditions.h"

struct error *conditions_must_fail(struct error *outcome, enum error_code kind)
{
    return outcome ? error_ignore(outcome, kind)
                   : error_new(ERROR_PERMANENT, "the server accepts what it must refuse");
}

static struct error *try_absent(const struct trial *trial, const struct trial_calls *calls,
                                struct store_item *stored)
{
    static const struct store_item absent = {.type = STORE_NOTHING};
    *stored = (struct store_item){.type = STORE_FILE};
    TRY(calls->write_if(trial, &absent, stored));
    return conditions_must_fail(calls->write_if(trial, &absent, NULL), ERROR_CONFLICT);
}

/* ERROR_CONFLICT means that the server has refused a condition that holds. */
static struct error *try_match(const struct trial *trial, const struct trial_calls *calls,
                               const struct store_item *stored)
{
    static const struct store_item mismatch = {.type = STORE_FILE,
                                               .stamp = {"0123456789abcdef0123456789abcdef"}};
    TRY(conditions_must_fail(calls->write_if(trial, &mismatch, NULL), ERROR_CONFLICT));
    return calls->write_if(trial, stored, NULL);
}

static struct error *run(const struct trial *trial, const struct trial_calls *calls,
                         unsigned *found)
{
    struct store_item stored;
    if (trial->source)
        TRY(calls->put(trial->store, trial->source, &trial->bytes, NULL, &stored));
    if (trial->capability != STORE_COPIES_FROM_IF)
        TRY(try_absent(trial, calls, &stored));
    *found |= trial->capability == STORE_PUTS_IF ? STORE_PUTS_IF_ABSENT : 0;
    struct error *error = try_match(trial, calls, &stored);
    if (!error_is(error, ERROR_CONFLICT) || !calls->respell || !calls->respell(trial->context))
        return error;
    error_free(error);
    return try_match(trial, calls, &stored);
}

struct error *conditions_try(struct store *store, enum store_capability capability,
                             const struct trial_calls *calls, void *context, unsigned *found)
{
    bool copies = capability & (STORE_COPIES_IF | STORE_COPIES_FROM_IF);
    g_autofree char *target = store_scratch_key(store, "");
    g_autofree char *source = copies ? store_scratch_key(store, "") : NULL;
    struct store_source bytes = store_source_from_memory("probe", 5);
    struct error *error =
        run(&(struct trial){store, capability, target, source, bytes, context}, calls, found);
    if (error_is(error, ERROR_RETRYABLE)) /* the sweep takes what an outage leaves */
        return error;
    *found |= error ? 0 : capability;
    error_free(calls->remove(store, target));
    if (source)
        error_free(calls->remove(store, source));
    return error;
}
