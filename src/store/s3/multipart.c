/* Uploads in parts. */
#include <inttypes.h>
#include <string.h>

#include "store/s3/operations.h"

/* Some servers copy each part when they join them, and its size is not known here. */
#define ASSUMED_PART_SIZE (16 * MIB)
/* Starts what is added to the server's id of an upload. */
#define OWN_ENDING ".stagefs-"

struct error *s3_upload_begin_with(struct s3_store *s3, struct s3_call *call, char **id)
{
    call->kind = STORE_OTHER_REQUEST;
    call->method = "POST";
    call->body = &http_empty_body;
    request_parameter(&call->query, "uploads", "");
    TRY(s3_perform(s3, call));
    const char *text = xml_text(call->document, "UploadId");
    if (!*text) /* servers differ in the name of the root element */
        return error_new(call->document ? ERROR_PROTOCOL : ERROR_GARBLED,
                         "POST %s: the reply has no UploadId", call->key);
    /* rclone counts from 1 again after a restart, and the journal needs ids that never recur. */
    g_autofree char *unique = s3_serves_files(s3) ? random_name() : NULL;
    *id = unique ? g_strconcat(text, OWN_ENDING, unique, NULL) : g_strdup(text);
    return NULL;
}

void s3_call_upload(struct s3_call *call, const char *id)
{
    const char *ending = strstr(id, OWN_ENDING);
    g_autofree char *servers = g_strndup(id, ending ? (size_t)(ending - id) : strlen(id));
    request_parameter(&call->query, "uploadId", servers);
}

struct error *s3_upload_begin(struct store *store, const char *key, int64_t mtime, char **id)
{
    AUTO_CALL call = {.key = key};
    TRY(s3_prepare_object(s3_of(store), &call));
    s3_call_mtime(&call, mtime);
    return s3_upload_begin_with(s3_of(store), &call, id);
}

static struct error *no_part_copies(const char *key)
{
    return error_new(ERROR_UNSUPPORTED, "PUT %s: the server does not copy parts", key);
}

static struct error *copy_part(struct s3_store *s3, struct s3_call *call,
                               const struct store_range *range, struct stamp *tag)
{
    if (s3->quirks.copies_no_parts)
        return no_part_copies(call->key);
    call->kind = STORE_MOVE;
    call->body = &http_empty_body;
    call->result = "CopyPartResult";
    request_header(&call->headers, "x-amz-copy-source-range: bytes=%" PRId64 "-%" PRId64,
                   range->offset, range->offset + range->size - 1);
    AUTO_CALL head = {.key = range->key};
    AUTO_ERROR *error = s3_perform_copy(s3, call, range, &head);
    if (!error)
        return etag_parse(xml_text(call->document, "ETag"), tag);
    /* rclone overlooks the source, and takes the request for an empty part. */
    bool took_body = error_is(error, ERROR_GARBLED) && !call->reply.body->len &&
                     http_header(&call->reply, "etag");
    if (!took_body && !error_is(error, ERROR_UNSUPPORTED))
        return g_steal_pointer(&error);
    s3->quirks.copies_no_parts = true;
    return no_part_copies(call->key);
}

struct error *s3_upload_part(struct store *store, const struct store_upload *upload,
                             unsigned number, const struct store_source *source,
                             const struct store_range *range, struct stamp *tag)
{
    AUTO_CALL call = {STORE_PUT, "PUT", upload->key, .body = source};
    g_autofree char *digits = g_strdup_printf("%u", number);
    request_parameter(&call.query, "partNumber", digits);
    s3_call_upload(&call, upload->id);
    if (!source)
        return copy_part(s3_of(store), &call, range, tag);
    TRY(s3_perform(s3_of(store), &call));
    return etag_parse(http_header(&call.reply, "etag"), tag);
}

static GString *list_parts(const struct stamp *tags, unsigned count)
{
    GString *text = g_string_new("<CompleteMultipartUpload>");
    for (unsigned i = 0; i < count; i++) {
        g_autofree char *tag = g_markup_escape_text(tags[i].text, -1);
        g_string_append_printf(text, "<Part><PartNumber>%u</PartNumber><ETag>\"%s\"</ETag></Part>",
                               i + 1, tag);
    }
    return g_string_append(text, "</CompleteMultipartUpload>");
}

struct error *s3_upload_finish_if(struct store *store, const struct store_upload *upload,
                                  const struct stamp *tags, unsigned count,
                                  struct s3_condition condition, struct store_item *stored)
{
    TRY(s3_cleaner_before_write(s3_of(store), upload->key));
    g_autoptr(GString) parts = list_parts(tags, count);
    struct store_source body = store_source_from_memory(parts->str, parts->len);
    AUTO_CALL call = {STORE_OTHER_REQUEST,
                      "POST",
                      upload->key,
                      .body = &body,
                      .destroys = true,
                      .result = "CompleteMultipartUploadResult",
                      .server_work = MIN(count * ASSUMED_PART_SIZE, 5 * GIB)};
    s3_call_upload(&call, upload->id);
    TRY(s3_call_expect(s3_of(store), &call, condition));
    struct error *error = s3_perform(s3_of(store), &call);
    /* After this race with another write, AWS never completes the upload. */
    if (g_str_equal(xml_text(call.document, "Code"), "ConditionalRequestConflict"))
        return error_first(s3_upload_abort(store, upload), error_recode(error, ERROR_ABSENT));
    TRY(s3_conflict_if_gone(&call, condition.expect, error));
    return stored ? etag_parse(xml_text(call.document, "ETag"), &stored->stamp) : NULL;
}

struct error *s3_upload_finish(struct store *store, const struct store_upload *upload,
                               const struct stamp *tags, unsigned count,
                               const struct store_item *expect, struct store_item *stored)
{
    return s3_upload_finish_if(store, upload, tags, count,
                               s3_condition(s3_of(store), STORE_FINISHES_IF, expect), stored);
}

struct error *s3_upload_abort(struct store *store, const struct store_upload *upload)
{
    AUTO_CALL call = {STORE_DELETE, "DELETE", upload->key, .body = NULL};
    s3_call_upload(&call, upload->id);
    return error_ignore(s3_perform(s3_of(store), &call), ERROR_ABSENT);
}
