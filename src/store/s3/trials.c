/* The trials for store_try. */
#include "store/objects/conditions.h"
#include "store/s3/operations.h"

struct trial {
    struct store *store;
    enum store_capability capability;
    enum s3_spelling spelling;
    const char *key, *other; /* the target, and a source for copies */
    struct store_source bytes;
};

typedef struct error *write_call(const struct trial *trial, struct s3_condition condition,
                                 struct store_item *stored);

static struct error *by_put(const struct trial *trial, struct s3_condition condition,
                            struct store_item *stored)
{
    return s3_put_if(trial->store, trial->key, &trial->bytes, condition, stored);
}

static struct error *by_copy(const struct trial *trial, struct s3_condition condition,
                             struct store_item *stored)
{
    struct store_range whole = {.key = trial->other, .size = trial->bytes.size};
    return s3_copy_if(trial->store, &whole, trial->key, condition, stored);
}

static struct error *by_parts(const struct trial *trial, struct s3_condition condition,
                              struct store_item *stored)
{
    g_autofree char *id = NULL;
    struct stamp tag;
    TRY(s3_upload_begin(trial->store, trial->key, 0, &id));
    struct store_upload upload = {trial->key, id};
    struct error *error = s3_upload_part(trial->store, &upload, 1, &trial->bytes, NULL, &tag);
    error = error ?: s3_upload_finish_if(trial->store, &upload, &tag, 1, condition, stored);
    if (error)
        error_free(s3_upload_abort(trial->store, &upload));
    return error;
}

/* The condition is on the source. Not by s3_copy, which makes up for one that is ignored. */
static struct error *from_source(const struct trial *trial, struct s3_condition condition,
                                 G_GNUC_UNUSED struct store_item *stored)
{
    struct s3_store *s3 = s3_of(trial->store);
    AUTO_CALL head = {.key = trial->other};
    AUTO_CALL call = {STORE_MOVE, "PUT", trial->key, .body = &http_empty_body,
                      .result = "CopyObjectResult"};
    TRY(s3_prepare_object(s3, &call));
    s3_call_copy_source(s3, &call, trial->other);
    TRY(s3_call_expect_source(s3, &call, condition, &head));
    return s3_perform(s3, &call);
}

static struct error *write_if(const void *context, const struct store_item *expect,
                              struct store_item *stored)
{
    const struct trial *trial = context;
    write_call *write = trial->capability == STORE_PUTS_IF          ? by_put
                        : trial->capability == STORE_COPIES_IF      ? by_copy
                        : trial->capability == STORE_COPIES_FROM_IF ? from_source
                                                                    : by_parts;
    struct s3_condition condition = {expect, trial->spelling, .is_trial = true};
    return write(trial, condition, stored ?: &(struct store_item){0});
}

/* Sends a part under the hashes of other bytes. */
static struct error *try_damaged_part(const struct trial *trial)
{
    struct s3_store *s3 = s3_of(trial->store);
    struct store_source other = store_source_from_memory("other", 5);
    struct payload claimed;
    g_autofree char *id = NULL;
    TRY(s3_upload_begin(trial->store, trial->key, 0, &id));
    AUTO_CALL call = {STORE_OTHER_REQUEST, "PUT", trial->key, .body = &trial->bytes,
                      .claimed = &claimed};
    s3_call_parameter(&call, "partNumber", "1");
    s3_call_upload(&call, id);
    bool with_md5 = !s3->quirks.sha256_suffices;
    struct error *error = payload_hash(trial->store, &other, with_md5, &claimed);
    if (with_md5) /* so that it is the MD5 that is tried */
        claimed.sha256 = sha256_of("probe", 5);
    error = error ?: conditions_must_fail(s3_perform(s3, &call), ERROR_DAMAGED);
    error_free(s3_upload_abort(trial->store, &(struct store_upload){trial->key, id}));
    return error;
}

/* Quotes come first, because R2 has refused a condition without them. */
static struct error *try_conditions(struct trial *trial, unsigned *found)
{
    struct store_item stored;
    if (trial->other)
        TRY(s3_put(trial->store, trial->other, &trial->bytes, NULL, &stored));
    if (trial->capability != STORE_COPIES_FROM_IF)
        TRY(conditions_try_absent(write_if, trial, &stored));
    *found |= trial->capability == STORE_PUTS_IF ? STORE_PUTS_IF_ABSENT : 0;
    struct error *error = conditions_try_match(write_if, trial, &stored);
    if (!error_is(error, ERROR_CONFLICT) || trial->spelling != S3_QUOTED)
        return error;
    error_free(error);
    trial->spelling = S3_BARE;
    return conditions_try_match(write_if, trial, &stored);
}

static struct error *run_trial(struct store *store, enum store_capability capability,
                               enum s3_spelling spelling, unsigned *found)
{
    bool copies = capability == STORE_COPIES_IF || capability == STORE_COPIES_FROM_IF;
    g_autofree char *key = store_scratch_key(store, ""),
                    *other = copies ? store_scratch_key(store, "") : NULL;
    struct trial trial = {store, capability, spelling,
                          key,   other,      .bytes = store_source_from_memory("probe", 5)};
    if (capability == STORE_CHECKS_PARTS)
        return try_damaged_part(&trial);
    struct error *error = try_conditions(&trial, found);
    if (error_is(error, ERROR_RETRYABLE))
        return error;
    s3_learn_spelling(s3_of(store), capability, error ? S3_QUOTED : trial.spelling);
    error_free(s3_remove(store, key));
    if (other)
        error_free(s3_remove(store, other));
    return error;
}

struct error *s3_trial(struct store *store, enum store_capability capability, unsigned *found)
{
    bool has_generations = s3_of(store)->quirks.is_google &&
                           (capability & (STORE_PUTS_IF | STORE_COPIES_IF | STORE_COPIES_FROM_IF));
    struct error *error =
        run_trial(store, capability, has_generations ? S3_GENERATION : S3_QUOTED, found);
    /* A gateway may pass Google's replies on, and yet take only Amazon's requests. */
    if (has_generations && error && !error_is(error, ERROR_RETRYABLE)) {
        error_free(error);
        *found = 0;
        error = run_trial(store, capability, S3_QUOTED, found);
    }
    *found |= error ? 0 : capability;
    return error;
}
