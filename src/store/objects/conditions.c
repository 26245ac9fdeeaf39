#include "store/objects/conditions.h"

struct trial {
    struct store *store;
    const struct raw_calls *raw;
    const char *key, *other; /* the target, and a source for copies */
    struct store_source bytes;
};

typedef struct error *write_call(const struct trial *trial, const struct store_item *expect,
                                 struct store_item *stored);

static const struct store_item absent = {.type = STORE_NOTHING};
static const struct store_item mismatch = {.type = STORE_FILE,
                                           .stamp = {"0123456789abcdef0123456789abcdef"}};

static struct error *by_put(const struct trial *trial, const struct store_item *expect,
                            struct store_item *stored)
{
    return trial->store->ops->put(trial->store, trial->key, &trial->bytes, expect, stored);
}

static struct error *by_copy(const struct trial *trial, const struct store_item *expect,
                             struct store_item *stored)
{
    struct store_range whole = {.key = trial->other, .size = trial->bytes.size};
    return trial->store->ops->copy(trial->store, &whole, trial->key, expect, stored);
}

static struct error *by_parts(const struct trial *trial, const struct store_item *expect,
                              struct store_item *stored)
{
    g_autofree char *id = NULL;
    struct stamp tag;
    TRY(trial->store->ops->upload_begin(trial->store, trial->key, 0, &id));
    struct store_upload upload = {trial->key, id};
    struct error *error =
        trial->store->ops->upload_part(trial->store, &upload, 1, &trial->bytes, NULL, &tag);
    error =
        error ?: trial->store->ops->upload_finish(trial->store, &upload, &tag, 1, expect, stored);
    if (error)
        error_free(trial->store->ops->upload_abort(trial->store, &upload));
    return error;
}

/* A success is the answer that ends the trial. */
static struct error *must_fail(struct error *outcome, enum error_code kind)
{
    return outcome ? error_ignore(outcome, kind)
                   : error_new(ERROR_PERMANENT, "the server accepts what it must refuse");
}

static struct error *try_absent(const struct trial *trial, write_call *write,
                                struct store_item *stored)
{
    *stored = (struct store_item){.type = STORE_FILE};
    TRY(write(trial, &absent, stored));
    return must_fail(write(trial, &absent, NULL), ERROR_CONFLICT);
}

static struct error *try_match(const struct trial *trial, write_call *write,
                               const struct store_item *stored)
{
    TRY(must_fail(write(trial, &mismatch, NULL), ERROR_CONFLICT));
    return write(trial, stored, NULL);
}

static struct error *copy_from(const struct trial *trial, const struct stamp *stamp)
{
    struct store_range whole = {trial->other, *stamp, 0, trial->bytes.size};
    return trial->raw->copy(trial->store, &whole, trial->key);
}

static struct error *try_damaged_part(const struct trial *trial)
{
    struct store *store = trial->store;
    g_autofree char *id = NULL;
    TRY(store->ops->upload_begin(store, trial->key, 0, &id));
    struct store_upload upload = {trial->key, id};
    struct error *error = trial->raw->damaged_part(store, &upload, &trial->bytes);
    error_free(store->ops->upload_abort(store, &upload));
    return must_fail(error, ERROR_DAMAGED);
}

static struct error *run_trial(const struct trial *trial, enum store_capability capability,
                               unsigned *found)
{
    struct store_item stored;
    if (capability == STORE_CHECKS_PARTS)
        return try_damaged_part(trial);
    if (trial->other)
        TRY(trial->store->ops->put(trial->store, trial->other, &trial->bytes, NULL, &stored));
    if (capability == STORE_COPIES_FROM_IF) {
        TRY(must_fail(copy_from(trial, &mismatch.stamp), ERROR_CONFLICT));
        return copy_from(trial, &stored.stamp);
    }
    write_call *write = capability == STORE_PUTS_IF     ? by_put
                        : capability == STORE_COPIES_IF ? by_copy
                                                        : by_parts;
    TRY(try_absent(trial, write, &stored));
    *found |= capability == STORE_PUTS_IF ? STORE_PUTS_IF_ABSENT : 0;
    return try_match(trial, write, &stored);
}

struct error *conditions_try(struct store *store, const struct raw_calls *raw,
                             enum store_capability capability, unsigned *found)
{
    bool copies = capability == STORE_COPIES_IF || capability == STORE_COPIES_FROM_IF;
    g_autofree char *key = store_scratch_key(store, ""),
                    *other = copies ? store_scratch_key(store, "") : NULL;
    struct trial trial = {store, raw, key, other, store_source_from_memory("probe", 5)};
    struct error *error = run_trial(&trial, capability, found);
    *found |= error ? 0 : capability;
    if (error_is(error, ERROR_RETRYABLE))
        return error;
    if (capability != STORE_CHECKS_PARTS)
        error_free(store->ops->remove(store, key));
    if (other)
        error_free(store->ops->remove(store, other));
    return error;
}
