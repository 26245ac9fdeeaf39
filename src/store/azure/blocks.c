/* Uploads in parts. Azure has no such thing as an upload: blocks belong to the name of a blob until
 * a list commits some of them, and any write to that name discards the rest. So an upload's id is
 * made up here. A block's id is its number and a hash of its content: two files never mix, and a
 * new try replaces the blocks of the last, where it would else use up the 100,000 of that name. */
#include <inttypes.h>

#include "base/path.h"
#include "store/azure/operations.h"
#include "store/azure/source.h"

/* Bytes in the id of a block. Two are its number. */
#define USUAL_ID 24
#define SHORTEST_ID 8
#define LONGEST_ID 64
/* Beyond it, the caller does better to send the part from its cache. */
#define LARGEST_DOWNLOADED_PART (16 * MIB)

/* An upload's id is "RANDOM_LENGTH_MTIME". One from a copy of the store on S3 is lost here. */
static struct error *parse_id(const struct store_upload *upload, int64_t *length, int64_t *mtime)
{
    g_auto(GStrv) fields = g_strsplit(upload->id, "_", 4);
    if (g_strv_length(fields) == 3 &&
        g_ascii_string_to_signed(fields[1], 10, SHORTEST_ID, LONGEST_ID, length, NULL) &&
        g_ascii_string_to_signed(fields[2], 10, INT64_MIN, INT64_MAX, mtime, NULL))
        return NULL;
    return error_new(ERROR_ABSENT, "the upload to %s was not begun on Azure", upload->key);
}

static char *block_id(int64_t length, unsigned number, const struct stamp *tag)
{
    guint8 id[2 + LONGEST_ID] = {number >> 8, number & 0xff};
    g_autoptr(GChecksum) hash = g_checksum_new(G_CHECKSUM_SHA512);
    g_checksum_update(hash, (const guchar *)tag->text, -1);
    g_checksum_get_digest(hash, id + 2, &(gsize){LONGEST_ID});
    return g_base64_encode(id, length);
}

/* 0 if that list has no block. */
static gsize first_id_length(const xml *lists, const char *list)
{
    gsize length = 0;
    const xml *block = xml_child(xml_child(lists, list), "Block");
    if (block)
        g_free(g_base64_decode(xml_text(block, "Name"), &length));
    return length;
}

static bool is_usable(gsize id_length)
{
    return id_length >= SHORTEST_ID && id_length <= LONGEST_ID;
}

/* All uncommitted blocks of a name must have ids of one length. Another program may have left some,
 * which nothing but a write could remove, so ours take after them. Microsoft leaves open whether
 * committed ones count too, so those are the next choice. */
static struct error *choose_id_length(struct azure_store *azure, const char *key, gsize *length)
{
    AUTO_AZURE_CALL call = {STORE_OTHER_REQUEST, "GET", key, .body = NULL};
    request_parameter(&call.query, "comp", "blocklist");
    request_parameter(&call.query, "blocklisttype", "all");
    TRY(error_ignore(azure_perform(azure, &call), ERROR_ABSENT));
    gsize pending = first_id_length(call.document, "UncommittedBlocks"),
          committed = first_id_length(call.document, "CommittedBlocks");
    *length = pending ?: is_usable(committed) ? committed : USUAL_ID;
    if (is_usable(*length))
        return NULL;
    return error_new(ERROR_PERMANENT,
                     "another program has left an unfinished upload to %s, whose blocks have ids "
                     "too short to tell ours from: write or delete that blob, or wait a week",
                     key);
}

struct error *azure_upload_begin(struct store *store, const char *key, int64_t mtime, char **id)
{
    gsize length = USUAL_ID;
    TRY(path_within(key, STORE_META) ? NULL : choose_id_length(azure_of(store), key, &length));
    g_autofree char *name = random_name();
    *id = g_strdup_printf("%s_%zu_%" PRId64, name, length, mtime);
    return NULL;
}

/* `content` is a hash of the block's bytes, or of where they lie. */
static struct error *put_block(struct azure_store *azure, struct azure_call *call,
                               const struct store_upload *upload, unsigned number,
                               struct sha256 content, struct stamp *tag)
{
    struct stamp made = {0};
    int64_t length = 0, mtime = 0;
    TRY(parse_id(upload, &length, &mtime));
    memcpy(made.text, content.hex, 32);
    g_autofree char *id = block_id(length, number, &made);
    request_parameter(&call->query, "comp", "block");
    request_parameter(&call->query, "blockid", id);
    TRY(azure_perform(azure, call));
    *tag = made;
    return NULL;
}

static struct error *send_bytes(struct azure_store *azure, const struct store_upload *upload,
                                unsigned number, const struct store_source *source,
                                struct stamp *tag)
{
    AUTO_AZURE_CALL call = {STORE_PUT, "PUT", upload->key, .body = source};
    struct sha256 content;
    TRY(azure_call_md5(azure, &call, source, &content));
    return put_block(azure, &call, upload, number, content, tag);
}

struct error *azure_damaged_part(struct store *store, const struct store_upload *upload,
                                 const struct store_source *bytes)
{
    AUTO_AZURE_CALL call = {STORE_OTHER_REQUEST, "PUT", upload->key, .body = bytes};
    struct store_source claimed = store_source_from_memory("other", 5);
    struct sha256 content;
    TRY(azure_call_md5(azure_of(store), &call, &claimed, &content));
    return put_block(azure_of(store), &call, upload, 1, content, &(struct stamp){0});
}

struct error *azure_part_by_url(struct azure_store *azure, const struct store_upload *upload,
                                unsigned number, const struct store_range *range, struct stamp *tag)
{
    AUTO_AZURE_CALL call = {STORE_MOVE, "PUT", upload->key, .body = &http_empty_body};
    g_autofree char *bytes = g_strdup_printf("bytes=%" PRId64 "-%" PRId64, range->offset,
                                             range->offset + range->size - 1);
    g_autofree char *place = g_strjoin(" ", bytes, range->stamp.text, range->key, NULL);
    TRY(azure_call_source(azure, &call, range));
    request_header(&call.headers, "x-ms-source-range: %s", bytes);
    return azure_judge_source(
        azure, &call,
        put_block(azure, &call, upload, number, sha256_of(place, strlen(place)), tag));
}

struct error *azure_part_by_download(struct azure_store *azure, const struct store_upload *upload,
                                     unsigned number, const struct store_range *range,
                                     struct stamp *tag)
{
    g_autofree char *buffer = g_malloc(range->size);
    struct store_source source = store_source_from_memory(buffer, range->size);
    return azure_download_source(azure, range, buffer)
               ?: send_bytes(azure, upload, number, &source, tag);
}

struct error *azure_upload_part(struct store *store, const struct store_upload *upload,
                                unsigned number, const struct store_source *source,
                                const struct store_range *range, struct stamp *tag)
{
    if (source)
        return send_bytes(azure_of(store), upload, number, source, tag);
    struct error *error = azure_part_by_url(azure_of(store), upload, number, range, tag);
    if (!error_is(error, ERROR_UNSUPPORTED) || range->size > LARGEST_DOWNLOADED_PART)
        return error;
    error_free(error);
    return azure_part_by_download(azure_of(store), upload, number, range, tag);
}

/* "Latest" also finds blocks that are committed, so a list whose reply was lost can be repeated. */
struct error *azure_commit(struct azure_store *azure, struct azure_call *call,
                           const struct store_upload *upload, const struct stamp *tags,
                           unsigned count, const struct store_item *expect,
                           struct store_item *stored)
{
    int64_t length = 0, mtime = 0;
    TRY(parse_id(upload, &length, &mtime));
    g_autoptr(GString) list = g_string_new("<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>");
    for (unsigned i = 0; i < count; i++) {
        g_autofree char *id = block_id(length, i + 1, &tags[i]);
        g_string_append_printf(list, "<Latest>%s</Latest>", id);
    }
    g_string_append(list, "</BlockList>");
    struct store_source body = store_source_from_memory(list->str, list->len);
    *call = (struct azure_call){STORE_OTHER_REQUEST, "PUT", upload->key, &body,
                                .headers = call->headers};
    request_parameter(&call->query, "comp", "blocklist");
    azure_call_mtime(call, mtime);
    struct error *error =
        azure_call_md5(azure, call, &body, NULL) ?: azure_write(azure, call, expect, stored);
    call->body = NULL;
    return error;
}

struct error *azure_upload_finish(struct store *store, const struct store_upload *upload,
                                  const struct stamp *tags, unsigned count,
                                  const struct store_item *expect, struct store_item *stored)
{
    AUTO_AZURE_CALL call = {0};
    struct store_item made;
    TRY(azure_commit(azure_of(store), &call, upload, tags, count, expect, &made));
    if (stored)
        stored->stamp = made.stamp;
    return NULL;
}

/* Only a write discards blocks. In staging an empty blob does no harm, and its condition spares an
 * upload that was finished. Blocks under a real name are left to expire. */
struct error *azure_upload_abort(struct store *store, const struct store_upload *upload)
{
    if (!path_within(upload->key, STORE_STAGE))
        return NULL;
    struct error *error =
        azure_upload_finish(store, upload, NULL, 0, &(struct store_item){STORE_NOTHING}, NULL);
    return error_ignore(error_ignore(error ?: azure_remove(store, upload->key), ERROR_CONFLICT),
                        ERROR_ABSENT);
}
