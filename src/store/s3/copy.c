/* Copies on the server: by one request, or in parts where that is too small. */
#include <string.h>

#include "store/s3/operations.h"
#include "store/s3/refusals.h"

#define PART_SIZE GIB
#define MAX_PARTS 10000

static struct error *has_stamp(struct s3_store *s3, const struct store_range *from)
{
    struct store_item item;
    TRY(s3_stat(&s3->store, from->key, &item));
    return g_str_equal(item.stamp.text, from->stamp.text) ? NULL : store_changed_before_copy(from);
}

void s3_call_copy_source(const struct s3_store *s3, struct s3_call *call, const char *key)
{
    const struct s3_address *address = &s3->address;
    g_autofree char *path = g_strconcat(address->bucket, "/", address->prefix, key, NULL);
    g_autofree char *escaped = g_uri_escape_string(path, "/", FALSE);
    request_header(&call->headers, "x-amz-copy-source: /%s", escaped);
}

/* A server may refuse the condition on a source although it holds, as SeaweedFS does for one that
 * was uploaded in parts. A look before and after stands in for it, and the one on the target stays.
 */
static struct error *copy_unchanged(struct s3_store *s3, struct s3_call *call,
                                    const struct store_range *from, struct s3_call *head)
{
    struct store_item source = {.type = STORE_FILE, .stamp = from->stamp};
    TRY(s3_call_expect_source(s3, call, s3_condition(s3, STORE_COPIES_FROM_IF, &source), head));
    struct error *error = s3_perform(s3, call);
    if (!error_is(error, ERROR_CONFLICT) && !error_is(error, ERROR_UNSUPPORTED))
        return error;
    error_free(error);
    TRY(has_stamp(s3, from));
    g_ptr_array_remove_index(call->headers, call->headers->len - 1);
    TRY(s3_perform(s3, call));
    return has_stamp(s3, from);
}

struct error *s3_perform_copy(struct s3_store *s3, struct s3_call *call,
                              const struct store_range *from, struct s3_call *head)
{
    TRY(error_wrap(s3_check_key(&s3->address, from->key), "copy %s", from->key));
    s3_call_copy_source(s3, call, from->key);
    call->server_work = from->size;
    return s3_explain_refusal(s3, call, from->key,
                              *from->stamp.text ? copy_unchanged(s3, call, from, head)
                                                : s3_perform(s3, call));
}

/* A copy would get the bucket's storage class and encryption in place of its source's. */
static struct error *place_like_source(struct s3_store *s3, struct s3_call *head,
                                       struct s3_call *call)
{
    if (s3->placement.storage_class && s3->placement.encryption)
        return NULL;
    TRY(s3_head(s3, head, &(struct store_item){0}));
    s3_placement_inherit(&s3->placement, &head->reply, call);
    return NULL;
}

/* A source that is a real file can be rewritten while it is copied. The reply has its old ETag. */
static struct error *check_whole(struct s3_store *s3, const char *key,
                                 const struct store_item *copy)
{
    struct store_item found;
    TRY(store_look(&s3->store, key, &found));
    return g_str_equal(found.stamp.text, copy->stamp.text)
               ? NULL
               : error_new(ERROR_RETRYABLE, "PUT %s: it is not the copy that the server reports",
                           key);
}

struct error *s3_copy_if(struct store *store, const struct store_range *from, const char *to,
                         struct s3_condition condition, struct store_item *stored)
{
    struct s3_store *s3 = s3_of(store);
    const struct store_item *expect = condition.expect;
    AUTO_CALL head = {.key = from->key};
    AUTO_CALL call = {STORE_MOVE,
                      "PUT",
                      to,
                      .body = &http_empty_body,
                      .destroys = true,
                      .result = "CopyObjectResult"};
    TRY(s3_prepare_object(s3, &call));
    TRY(place_like_source(s3, &head, &call));
    TRY(s3_call_expect(s3, &call, condition));
    AUTO_ERROR *error = s3_perform_copy(s3, &call, from, &head);
    /* "No such key" may be about the source or about the target's condition. SeaweedFS calls a
     * missing source an invalid argument. */
    if ((error_is(error, ERROR_ABSENT) && expect && expect->type == STORE_FILE) ||
        g_str_equal(xml_text(call.document, "Code"), "InvalidArgument"))
        TRY(s3_stat(&s3->store, from->key, &(struct store_item){0}));
    TRY(s3_conflict_if_gone(&call, expect, g_steal_pointer(&error)));
    stored->mtime = s3_parse_time(xml_text(call.document, "LastModified"));
    TRY(etag_parse(xml_text(call.document, "ETag"), &stored->stamp));
    TRY(s3_serves_files(s3) ? check_whole(s3, to, stored) : NULL);
    /* The server may have ignored the source's stamp. Either ETag shows what it has copied. */
    bool proved = !*from->stamp.text || g_str_equal(stored->stamp.text, from->stamp.text);
    return proved ? NULL : has_stamp(s3, from);
}

static struct error *copy_at_once(struct s3_store *s3, const struct store_range *from,
                                  const char *to, const struct store_item *expect,
                                  struct store_item *stored)
{
    return s3_copy_if(&s3->store, from, to, s3_condition(s3, STORE_COPIES_IF, expect), stored);
}

static bool describes_content(const char *header)
{
    static const char *const names[] = {"cache-control",
                                        "content-disposition",
                                        "content-encoding",
                                        "content-language",
                                        "content-type",
                                        "expires",
                                        NULL};
    return g_str_has_prefix(header, "x-amz-meta-") || g_strv_contains(names, header);
}

/* Parts bring no metadata with them. Sets the stamp, so that all are of one state of the source. */
static struct error *begin_like_source(struct s3_store *s3, struct store_range *from,
                                       const char *to, char **id)
{
    AUTO_CALL head = {.key = from->key};
    struct store_item item;
    TRY(s3_head(s3, &head, &item));
    if (item.size != from->size ||
        (*from->stamp.text && !g_str_equal(from->stamp.text, item.stamp.text)))
        return store_changed_before_copy(from);
    from->stamp = item.stamp;

    AUTO_CALL begin = {.key = to};
    TRY(s3_prepare_object(s3, &begin));
    s3_placement_inherit(&s3->placement, &head.reply, &begin);
    GHashTableIter headers;
    g_hash_table_iter_init(&headers, head.reply.headers);
    for (void *name, *value; g_hash_table_iter_next(&headers, &name, &value);)
        if (describes_content(name) && *(char *)value)
            request_header(&begin.headers, "%s: %s", (char *)name, (char *)value);
    return s3_upload_begin_with(s3, &begin, id);
}

typedef struct error *part_sender(struct store *store, const struct store_upload *upload,
                                  unsigned number, const struct store_range *part,
                                  struct stamp *tag);

static struct error *copy_part(struct store *store, const struct store_upload *upload,
                               unsigned number, const struct store_range *part, struct stamp *tag)
{
    return s3_upload_part(store, upload, number, NULL, part, tag);
}

static struct error *collect(void *bytes, const void *data, size_t size)
{
    g_string_append_len(bytes, data, (gssize)size);
    return NULL;
}

static struct error *carry_part(struct store *store, const struct store_upload *upload,
                                unsigned number, const struct store_range *part, struct stamp *tag)
{
    g_autoptr(GString) bytes = g_string_sized_new(part->size);
    struct store_item seen;
    TRY(s3_get(store, part->key, part->offset, part->size, &(struct store_sink){collect, bytes},
               &seen));
    if (!g_str_equal(seen.stamp.text, part->stamp.text))
        return store_changed_before_copy(part);
    struct store_source source = store_source_from_memory(bytes->str, bytes->len);
    return s3_upload_part(store, upload, number, &source, NULL, tag);
}

/* The caller may rely on the condition of a copy, which says nothing about that of a join. */
static struct error *check_target(struct store *store, const char *key,
                                  const struct store_item *expect)
{
    struct store_item found;
    if (!expect || store_proved(store, STORE_FINISHES_IF))
        return NULL;
    TRY(store_look(store, key, &found));
    bool holds = expect->type == STORE_NOTHING ? found.type == STORE_NOTHING
                                               : g_str_equal(found.stamp.text, expect->stamp.text);
    return holds ? NULL : error_new(ERROR_CONFLICT, "copy to %s: it has changed", key);
}

static struct error *send_parts(struct store *store, part_sender *send,
                                const struct store_range *from, const struct store_upload *upload,
                                const struct store_item *expect, struct store_item *stored)
{
    int64_t part_size = send == copy_part ? MAX(PART_SIZE, from->size / MAX_PARTS + 1)
                                          : store_part_size(from->size, MAX_PARTS);
    g_autofree struct stamp *tags = g_new(struct stamp, from->size / part_size + 1);
    unsigned count = 0;
    for (struct store_range part = *from; part.offset < from->size; part.offset += part_size) {
        part.size = MIN(part_size, from->size - part.offset);
        TRY(send(store, upload, count + 1, &part, &tags[count]));
        count++;
    }
    TRY(has_stamp(s3_of(store), from)); /* the server may have ignored that condition */
    TRY(check_target(store, upload->key, expect));
    return s3_upload_finish(store, upload, tags, count, expect, stored);
}

static struct error *copy_in_parts(struct s3_store *s3, part_sender *send, struct store_range from,
                                   const char *to, const struct store_item *expect,
                                   struct store_item *stored)
{
    g_autofree char *id = NULL;
    TRY(begin_like_source(s3, &from, to, &id));
    struct store_upload upload = {.key = to, .id = id};
    struct error *error = send_parts(&s3->store, send, &from, &upload, expect, stored);
    if (error)
        error_free(s3_upload_abort(&s3->store, &upload));
    /* The upload may be what is gone. If it is the source, the next attempt says so. */
    if (error_is(error, ERROR_ABSENT))
        error_reclassify(error, ERROR_RETRYABLE);
    return error;
}

/* Whether another way of copying may work. No other helps against a full store or missing rights.
 */
static bool refuses_this_way(const struct error *error)
{
    return error_is(error, ERROR_UNSUPPORTED) || error_is(error, ERROR_TOO_LARGE) ||
           (error && error_code_of(error) == ERROR_PERMANENT);
}

/* A server that copies no parts may have no limit on one copy. Else the bytes pass through here. */
static struct error *copy_large(struct s3_store *s3, const struct store_range *from, const char *to,
                                const struct store_item *expect, struct store_item *stored)
{
    if (!s3->quirks.copies_no_parts) {
        AUTO_ERROR *error = copy_in_parts(s3, copy_part, *from, to, expect, stored);
        /* If it is a condition that is not supported, the caller knows what to do. */
        if (!refuses_this_way(error) ||
            (error_is(error, ERROR_UNSUPPORTED) && !s3->quirks.copies_no_parts))
            return g_steal_pointer(&error);
    }
    AUTO_ERROR *error = copy_at_once(s3, from, to, expect, stored);
    return refuses_this_way(error) ? copy_in_parts(s3, carry_part, *from, to, expect, stored)
                                   : g_steal_pointer(&error);
}

struct error *s3_copy(struct store *store, const struct store_range *from, const char *to,
                      const struct store_item *expect, struct store_item *stored)
{
    TRY(s3_cleaner_before_write(s3_of(store), to));
    struct store_item copy = {.type = STORE_FILE, .size = from->size};
    TRY((from->size > STORE_LARGEST_COPY ? copy_large : copy_at_once)(s3_of(store), from, to,
                                                                      expect, &copy));
    if (stored)
        *stored = copy;
    return NULL;
}
