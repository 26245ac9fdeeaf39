#include "store/s3/quirks.h"

#include <string.h>

#include "base/path.h"
#include "store/s3/operations.h"

#define WRONG_MD5 "AAAAAAAAAAAAAAAAAAAAAA=="

/* It calls itself AmazonS3, but its second id is only the first one, four times over. */
static bool is_from_rclone(const struct http_reply *reply)
{
    const char *id = http_header(reply, "x-amz-request-id") ?: "";
    g_autofree char *repeated = g_strconcat(id, id, id, id, NULL);
    g_autofree char *encoded = g_base64_encode((guchar *)repeated, strlen(repeated));
    return *id && g_strcmp0(http_header(reply, "x-amz-id-2"), encoded) == 0;
}

void s3_quirks_note_reply(struct s3_store *s3, const struct s3_call *call)
{
    struct s3_quirks *quirks = &s3->quirks;
    /* At every reply, since another server may have come to answer at this address. */
    if (is_from_rclone(&call->reply))
        s3->store.capabilities |= STORE_WRITES_IN_PLACE;
    if (http_header(&call->reply, "x-goog-generation") ||
        http_header(&call->reply, "x-guploader-uploadid"))
        quirks->is_google = quirks->copies_no_parts = quirks->deletes_singly = true;
    if (g_str_has_prefix(http_header(&call->reply, "server") ?: "", "SeaweedFS"))
        quirks->is_seaweedfs = true;
    if (http_header(&call->reply, "x-amz-version-id") || quirks->is_seaweedfs)
        quirks->lists_empty_prefixes = true;
    if (s3_reply_demands_md5(call->document))
        quirks->sha256_suffices = false;
}

void s3_quirks_doubt(struct s3_quirks *quirks)
{
    quirks->was_tried = false;
}

struct error *s3_put_directly(struct s3_store *s3, const char *key, const char *text,
                              const struct payload *claimed)
{
    struct store_source body = store_source_from_memory(text, strlen(text));
    AUTO_CALL call = {STORE_OTHER_REQUEST, "PUT", key, .body = &body, .claimed = claimed};
    s3_placement_apply(&s3->placement, &call);
    return s3_perform(s3, &call);
}

/* Only a missing answer or a full store is an error. */
static struct error *offer_damage(struct s3_store *s3, const struct payload *payload,
                                  bool *accepted, bool *noticed)
{
    g_autofree char *key = store_scratch_key(&s3->store, "");
    AUTO_ERROR *error = s3_put_directly(s3, key, "probe", payload);
    *accepted = !error;
    *noticed = error_is(error, ERROR_DAMAGED);
    if (!error)
        error_free(s3_remove(&s3->store, key));
    bool unanswered = error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_STORE_FULL);
    return unanswered ? g_steal_pointer(&error) : NULL;
}

/* Uploads carry an MD5 too, until the server has shown that it checks the SHA-256. */
static struct error *try_hashes(struct s3_store *s3)
{
    bool accepted, noticed;
    TRY(offer_damage(s3, &(struct payload){.sha256 = sha256_of("other", 5)}, &accepted, &noticed));
    s3->quirks.sha256_suffices = noticed;
    if (!accepted)
        return NULL;
    TRY(offer_damage(s3, &(struct payload){sha256_of("probe", 5), WRONG_MD5}, &accepted, &noticed));
    if (accepted)
        s3->store.capabilities &= ~STORE_CHECKS_HASH;
    return NULL;
}

/* An upload that is never finished costs nothing, in any class. */
static struct error *try_storage_class(struct s3_store *s3)
{
    g_autofree char *key = store_scratch_key(&s3->store, ""), *id = NULL;
    struct s3_placement encryption = s3->placement;
    encryption.storage_class = NULL;
    AUTO_CALL call = {.key = key};
    s3_placement_apply(&encryption, &call);
    request_header(&call.headers, "x-amz-storage-class: %s", s3->placement.storage_class);
    AUTO_ERROR *error = s3_upload_begin_with(s3, &call, &id);
    if (!error)
        error_free(s3_upload_abort(&s3->store, &(struct store_upload){key, id}));
    bool matters = error_is(error, ERROR_RETRYABLE) ||
                   g_str_equal(xml_text(call.document, "Code"), "InvalidStorageClass");
    return matters ? g_steal_pointer(&error) : NULL;
}

static struct error *try_once(struct s3_store *s3)
{
    if (atomic_exchange(&s3->quirks.was_tried, true))
        return NULL;
    struct error *error = s3->placement.storage_class ? try_storage_class(s3) : NULL;
    error = error ?: try_hashes(s3);
    s3->quirks.was_tried = !error;
    return error;
}

/* SeaweedFS takes a backslash for a slash, and would put the file under another name. */
static struct error *try_backslash(struct s3_store *s3)
{
    g_autofree char *key = store_scratch_key(&s3->store, "\\x");
    g_autofree char *twin = g_strdelimit(g_strdup(key), "\\", '/');
    struct store_item found;
    TRY(s3_put_directly(s3, key, "probe", NULL));
    struct error *error = store_look(&s3->store, twin, &found);
    error_free(s3_remove(&s3->store, key));
    if (!error)
        s3->quirks.backslash = found.type == STORE_FILE ? S3_BACKSLASH_LOST : S3_BACKSLASH_KEPT;
    if (found.type == STORE_FILE) /* a proxy may have hidden the server's name */
        s3->quirks.lists_empty_prefixes = s3->quirks.is_seaweedfs = true;
    return error;
}

struct error *s3_prepare_object(struct s3_store *s3, struct s3_call *call)
{
    /* A writer starts with what is hidden, and only then is writing known to be wanted. */
    if (path_within(call->key, STORE_META))
        TRY(try_once(s3));
    if (strchr(call->key, '\\') && s3->quirks.backslash == S3_BACKSLASH_UNTRIED)
        TRY(try_backslash(s3));
    if (strchr(call->key, '\\') && s3->quirks.backslash == S3_BACKSLASH_LOST)
        return error_new(ERROR_INVALID, "PUT %s: the server would turn the backslash into a slash",
                         call->key);
    if (s3->quirks.is_google && g_strcmp0(s3->placement.encryption, "aws:kms") == 0)
        return error_new(ERROR_INVALID, "Google Cloud Storage would ignore sse=kms: leave that "
                                        "out, and give the bucket a default key");
    if (s3_serves_files(s3) && g_str_has_suffix(call->key, "/"))
        return error_new(ERROR_UNSUPPORTED, "PUT %s: the server would make a file of it",
                         call->key);
    s3_placement_apply(&s3->placement, call);
    return NULL;
}
