/* The trials for store_try. */
#include "store/azure/operations.h"
#include "store/objects/conditions.h"

struct trial {
    struct store *store;
    enum store_capability capability;
    const char *target, *source;
    struct store_source bytes;
};

static struct error *write_block(const struct trial *trial, const struct store_item *expect,
                                 struct store_item *stored)
{
    g_autofree char *id = NULL;
    struct stamp tag;
    TRY(azure_upload_begin(trial->store, trial->target, 0, &id));
    struct store_upload upload = {trial->target, id};
    if (trial->capability == STORE_CHECKS_PARTS)
        return azure_damaged_part(trial->store, &upload, &trial->bytes);
    return azure_upload_part(trial->store, &upload, 1, &trial->bytes, NULL, &tag)
               ?: azure_upload_finish(trial->store, &upload, &tag, 1, expect, stored);
}

static struct error *write_if(const void *context, const struct store_item *expect,
                              struct store_item *stored)
{
    const struct trial *trial = context;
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

static struct error *run(const struct trial *trial, unsigned *found)
{
    struct store_item stored;
    if (trial->capability == STORE_CHECKS_PARTS)
        return conditions_must_fail(write_block(trial, NULL, NULL), ERROR_DAMAGED);
    if (trial->source)
        TRY(azure_put(trial->store, trial->source, &trial->bytes, NULL, &stored));
    if (trial->capability != STORE_COPIES_FROM_IF)
        TRY(conditions_try_absent(write_if, trial, &stored));
    if (trial->capability == STORE_PUTS_IF)
        *found |= STORE_PUTS_IF_ABSENT;
    return conditions_try_match(write_if, trial, &stored);
}

struct error *azure_trial(struct store *store, enum store_capability capability, unsigned *found)
{
    g_autofree char *target = store_scratch_key(store, ""), *source = NULL;
    if (capability & (STORE_COPIES_IF | STORE_COPIES_FROM_IF))
        source = store_scratch_key(store, "");
    struct error *error = run(
        &(struct trial){store, capability, target, source, store_source_from_memory("probe", 5)},
        found);
    if (!error)
        *found |= capability;
    /* Deleting a name also discards its blocks. The sweep takes what an outage leaves. */
    for (const char **key = (const char *[]){target, source, NULL};
         *key && !error_is(error, ERROR_RETRYABLE); key++)
        error_free(azure_remove(store, *key));
    return error;
}
