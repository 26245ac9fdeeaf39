/* The trials for store_try. */
#include "store/objects/conditions.h"
#include "store/s3/operations.h"

typedef struct error *write_call(const struct trial *trial, struct s3_condition condition,
                                 struct store_item *stored);

static struct error *by_put(const struct trial *trial, struct s3_condition condition,
                            struct store_item *stored)
{
    return s3_put_if(trial->store, trial->target, &trial->bytes, condition, stored);
}

static struct error *by_copy(const struct trial *trial, struct s3_condition condition,
                             struct store_item *stored)
{
    struct store_range whole = {.key = trial->source, .size = trial->bytes.size};
    return s3_copy_if(trial->store, &whole, trial->target, condition, stored);
}

static struct error *by_parts(const struct trial *trial, struct s3_condition condition,
                              struct store_item *stored)
{
    g_autofree char *id = NULL;
    struct stamp tag;
    TRY(s3_upload_begin(trial->store, trial->target, 0, &id));
    struct store_upload upload = {trial->target, id};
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
    AUTO_CALL head = {.key = trial->source};
    AUTO_CALL call = {STORE_MOVE, "PUT", trial->target, .body = &http_empty_body,
                      .result = "CopyObjectResult"};
    TRY(s3_prepare_object(s3, &call));
    s3_call_copy_source(s3, &call, trial->source);
    TRY(s3_call_expect_source(s3, &call, condition, &head));
    return s3_perform(s3, &call);
}

static struct error *write_if(const struct trial *trial, const struct store_item *expect,
                              struct store_item *stored)
{
    write_call *write = trial->capability == STORE_PUTS_IF          ? by_put
                        : trial->capability == STORE_COPIES_IF      ? by_copy
                        : trial->capability == STORE_COPIES_FROM_IF ? from_source
                                                                    : by_parts;
    struct s3_condition condition = {expect, *(enum s3_spelling *)trial->context, .is_trial = true};
    return write(trial, condition, stored ?: &(struct store_item){0});
}

/* Sends a part under the hashes of other bytes. */
static struct error *try_damaged_part(struct store *store, unsigned *found)
{
    struct s3_store *s3 = s3_of(store);
    struct store_source bytes = store_source_from_memory("probe", 5);
    struct store_source other = store_source_from_memory("other", 5);
    struct payload claimed;
    g_autofree char *key = store_scratch_key(store, ""), *id = NULL;
    TRY(s3_upload_begin(store, key, 0, &id));
    AUTO_CALL call = {STORE_OTHER_REQUEST, "PUT", key, .body = &bytes, .claimed = &claimed};
    request_parameter(&call.query, "partNumber", "1");
    s3_call_upload(&call, id);
    bool with_md5 = !s3->quirks.sha256_suffices;
    struct error *error = payload_hash(store, &other, with_md5, &claimed);
    if (with_md5) /* so that it is the MD5 that is tried */
        claimed.sha256 = sha256_of("probe", 5);
    error = error ?: conditions_must_fail(s3_perform(s3, &call), ERROR_DAMAGED);
    *found |= error ? 0 : STORE_CHECKS_PARTS;
    error_free(s3_upload_abort(store, &(struct store_upload){key, id}));
    return error;
}

/* Quotes come first, because R2 has refused a condition without them. */
static bool drop_quotes(void *context)
{
    enum s3_spelling *spelling = context;
    if (*spelling != S3_QUOTED)
        return false;
    *spelling = S3_BARE;
    return true;
}

static struct error *try_conditions(struct store *store, enum store_capability capability,
                                    enum s3_spelling spelling, unsigned *found)
{
    static const struct trial_calls calls = {write_if, s3_put, s3_remove, drop_quotes};
    struct error *error = conditions_try(store, capability, &calls, &spelling, found);
    if (!error_is(error, ERROR_RETRYABLE))
        s3_learn_spelling(s3_of(store), capability, error ? S3_QUOTED : spelling);
    return error;
}

struct error *s3_trial(struct store *store, enum store_capability capability, unsigned *found)
{
    if (capability == STORE_CHECKS_PARTS)
        return try_damaged_part(store, found);
    if (s3_of(store)->quirks.is_google &&
        (capability & (STORE_PUTS_IF | STORE_COPIES_IF | STORE_COPIES_FROM_IF))) {
        struct error *error = try_conditions(store, capability, S3_GENERATION, found);
        if (!error || error_is(error, ERROR_RETRYABLE))
            return error;
        /* A gateway may pass Google's replies on, and yet take only Amazon's requests. */
        error_free(error);
        *found = 0;
    }
    return try_conditions(store, capability, S3_QUOTED, found);
}
