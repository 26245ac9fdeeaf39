/* The trials for store_try. */
#include "store/azure/operations.h"
#include "store/objects/conditions.h"

static struct error *write_block(const struct trial *trial, const struct store_item *expect,
                                 struct store_item *stored)
{
    g_autofree char *id = NULL;
    struct stamp tag;
    TRY(azure_upload_begin(trial->store, trial->target, 0, &id));
    struct store_upload upload = {trial->target, id};
    return azure_upload_part(trial->store, &upload, 1, &trial->bytes, NULL, &tag)
               ?: azure_upload_finish(trial->store, &upload, &tag, 1, expect, stored);
}

static struct error *write_if(const struct trial *trial, const struct store_item *expect,
                              struct store_item *stored)
{
    struct store_range whole = {.key = trial->source, .size = trial->bytes.size};
    switch (trial->capability) {
    case STORE_PUTS_IF:
        return azure_put(trial->store, trial->target, &trial->bytes, expect, stored);
    case STORE_COPIES_IF:
        return azure_copy(trial->store, &whole, trial->target, expect, stored);
    case STORE_COPIES_FROM_IF:
        whole.stamp = expect->stamp;
        return azure_copy_unseen(trial->store, &whole, trial->target);
    default:
        return write_block(trial, expect, stored);
    }
}

static struct error *try_damaged_part(struct store *store, unsigned *found)
{
    struct store_source bytes = store_source_from_memory("probe", 5);
    g_autofree char *key = store_scratch_key(store, ""), *id = NULL;
    TRY(azure_upload_begin(store, key, 0, &id));
    struct error *error = conditions_must_fail(
        azure_damaged_part(store, &(struct store_upload){key, id}, &bytes), ERROR_DAMAGED);
    *found |= error ? 0 : STORE_CHECKS_PARTS;
    if (!error_is(error, ERROR_RETRYABLE)) /* deleting a name also discards its blocks */
        error_free(azure_remove(store, key));
    return error;
}

struct error *azure_trial(struct store *store, enum store_capability capability, unsigned *found)
{
    static const struct trial_calls calls = {write_if, azure_put, azure_remove, NULL};
    return capability == STORE_CHECKS_PARTS
               ? try_damaged_part(store, found)
               : conditions_try(store, capability, &calls, NULL, found);
}
