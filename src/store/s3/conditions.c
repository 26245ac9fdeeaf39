/* Trials of single calls. A server that honours a condition on one call may ignore it on the next,
 * or refuse it although it holds, so each gets conditions that must fail and that must hold. */
#include "store/s3/operations.h"

struct trial {
    struct store *store;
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
    return s3_put(trial->store, trial->key, &trial->bytes, expect, stored);
}

static struct error *by_copy(const struct trial *trial, const struct store_item *expect,
                             struct store_item *stored)
{
    struct store_range whole = {.key = trial->other, .size = trial->bytes.size};
    return s3_copy(trial->store, &whole, trial->key, expect, stored);
}

static struct error *by_parts(const struct trial *trial, const struct store_item *expect,
                              struct store_item *stored)
{
    g_autofree char *id = NULL;
    struct stamp tag;
    TRY(s3_upload_begin(trial->store, trial->key, 0, &id));
    struct store_upload upload = {trial->key, id};
    struct error *error = s3_upload_part(trial->store, &upload, 1, &trial->bytes, NULL, &tag);
    error = error ?: s3_upload_finish(trial->store, &upload, &tag, 1, expect, stored);
    if (error)
        error_free(s3_upload_abort(trial->store, &upload));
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

/* Not by s3_copy, which makes up for a condition that is ignored. */
static struct error *copy_from(const struct trial *trial, const struct stamp *stamp)
{
    AUTO_CALL call = {STORE_MOVE, "PUT", trial->key, .body = &http_empty_body,
                      .result = "CopyObjectResult"};
    TRY(s3_prepare_object(s3_of(trial->store), &call));
    s3_call_copy_source(s3_of(trial->store), &call,
                        &(struct store_range){.key = trial->other, .stamp = *stamp});
    return s3_perform(s3_of(trial->store), &call);
}

/* Sends a part under the hashes of other bytes. */
static struct error *try_damaged_part(const struct trial *trial)
{
    struct s3_store *s3 = s3_of(trial->store);
    struct store_source other = store_source_from_memory("other", 5);
    struct s3_payload claimed;
    g_autofree char *id = NULL;
    TRY(s3_upload_begin(trial->store, trial->key, 0, &id));
    AUTO_CALL call = {STORE_OTHER_REQUEST, "PUT", trial->key, .body = &trial->bytes,
                      .claimed = &claimed};
    s3_call_parameter(&call, "partNumber", "1");
    s3_call_upload(&call, id);
    bool with_md5 = !s3->quirks.sha256_suffices;
    struct error *error = s3_payload_hash(trial->store, &other, with_md5, &claimed);
    if (with_md5) /* so that it is the MD5 that is tried */
        claimed.sha256 = sha256_of("probe", 5);
    error = error ?: must_fail(s3_perform(s3, &call), ERROR_DAMAGED);
    error_free(s3_upload_abort(trial->store, &(struct store_upload){trial->key, id}));
    return error;
}

static struct error *run_trial(const struct trial *trial, enum store_capability capability,
                               unsigned *found)
{
    struct store_item stored;
    if (capability == STORE_CHECKS_PARTS)
        return try_damaged_part(trial);
    if (trial->other)
        TRY(s3_put(trial->store, trial->other, &trial->bytes, NULL, &stored));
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

struct error *s3_trial(struct store *store, enum store_capability capability, unsigned *found)
{
    bool copies = capability == STORE_COPIES_IF || capability == STORE_COPIES_FROM_IF;
    g_autofree char *key = store_scratch_key(store, ""),
                    *other = copies ? store_scratch_key(store, "") : NULL;
    struct trial trial = {store, key, other, store_source_from_memory("probe", 5)};
    struct error *error = run_trial(&trial, capability, found);
    *found |= error ? 0 : capability;
    if (error_is(error, ERROR_RETRYABLE))
        return error;
    if (capability != STORE_CHECKS_PARTS)
        error_free(s3_remove(store, key));
    if (other)
        error_free(s3_remove(store, other));
    return error;
}
