/* Uploads in parts. */
#include <inttypes.h>

#include "store/s3/operations.h"

/* Some servers copy each part when they join them, and its size is not known here. */
#define ASSUMED_PART_SIZE (16 * MIB)

struct error *s3_upload_begin_with(struct s3_store *s3, struct s3_call *call, char **id)
{
    call->kind = STORE_OTHER_REQUEST;
    call->method = "POST";
    call->body = &http_empty_body;
    call->result = "InitiateMultipartUploadResult";
    s3_call_parameter(call, "uploads", "");
    TRY(s3_perform(s3, call));
    const char *text = xml_text(call->document, "UploadId");
    if (!*text)
        return error_new(ERROR_PROTOCOL, "POST %s: the reply has no UploadId", call->key);
    *id = g_strdup(text);
    return NULL;
}

struct error *s3_upload_begin(struct store *store, const char *key, int64_t mtime, char **id)
{
    AUTO_CALL call = {.key = key};
    TRY(s3_prepare_object(s3_of(store), &call));
    s3_call_mtime(&call, mtime);
    return s3_upload_begin_with(s3_of(store), &call, id);
}

struct error *s3_upload_part(struct store *store, const struct store_upload *upload,
                             unsigned number, const struct store_source *source,
                             const struct store_range *range, struct stamp *tag)
{
    AUTO_CALL call = {source ? STORE_PUT : STORE_MOVE, "PUT", upload->key,
                      .body = source ? source : &http_empty_body,
                      .result = source ? NULL : "CopyPartResult"};
    g_autofree char *digits = g_strdup_printf("%u", number);
    s3_call_parameter(&call, "partNumber", digits);
    s3_call_parameter(&call, "uploadId", upload->id);
    if (!source)
        s3_call_header(&call, "x-amz-copy-source-range: bytes=%" PRId64 "-%" PRId64, range->offset,
                       range->offset + range->size - 1);
    TRY(source ? s3_perform(s3_of(store), &call) : s3_perform_copy(s3_of(store), &call, range));
    return s3_parse_stamp(
        source ? http_header(&call.reply, "etag") : xml_text(call.document, "ETag"), tag);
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

struct error *s3_upload_finish(struct store *store, const struct store_upload *upload,
                               const struct stamp *tags, unsigned count,
                               const struct store_item *expect, struct store_item *stored)
{
    TRY(s3_cleaner_before_write(s3_of(store), upload->key));
    g_autoptr(GString) parts = list_parts(tags, count);
    struct store_source body = store_source_from_memory(parts->str, parts->len);
    AUTO_CALL call = {STORE_OTHER_REQUEST,
                      "POST",
                      upload->key,
                      .body = &body,
                      .result = "CompleteMultipartUploadResult",
                      .server_work = count * ASSUMED_PART_SIZE};
    s3_call_parameter(&call, "uploadId", upload->id);
    s3_call_expect(&call, expect);
    TRY(s3_conflict_if_gone(&call, expect, s3_perform(s3_of(store), &call)));
    return stored ? s3_parse_stamp(xml_text(call.document, "ETag"), &stored->stamp) : NULL;
}

struct error *s3_upload_abort(struct store *store, const struct store_upload *upload)
{
    AUTO_CALL call = {STORE_DELETE, "DELETE", upload->key, .body = NULL};
    s3_call_parameter(&call, "uploadId", upload->id);
    return error_ignore(s3_perform(s3_of(store), &call), ERROR_ABSENT);
}
