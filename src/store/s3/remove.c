/* Deletes keys, one at a time or many in one request. */
#include <string.h>

#include "base/log.h"
#include "base/path.h"
#include "store/objects/batch.h"
#include "store/s3/list.h"
#include "store/s3/operations.h"
#include "store/s3/versions.h"

/* After any deletion rclone deletes the key's parent too, unless that has entries. So deleting
 * "a/b" a second time, as recovery may, would delete a file that has since got the name "a". */
static struct error *is_below_file(struct s3_store *s3, const char *key, bool *result)
{
    g_autofree char *parent = path_parent(key);
    struct store_item item = {0};
    if (s3_serves_files(s3) && *parent && !path_within(key, STORE_META))
        TRY(store_look(&s3->store, parent, &item));
    *result = item.type == STORE_FILE;
    return NULL;
}

struct error *s3_remove(struct store *store, const char *key)
{
    bool is_missing;
    TRY(is_below_file(s3_of(store), key, &is_missing));
    if (is_missing)
        return NULL;
    TRY(s3_cleaner_before_delete(s3_of(store), &key, 1));
    AUTO_CALL call = {STORE_DELETE, "DELETE", key, .destroys = true};
    TRY(s3_perform(s3_of(store), &call));
    if (g_strcmp0(http_header(&call.reply, "x-amz-delete-marker"), "true") == 0)
        store->capabilities |= STORE_KEEPS_VERSIONS;
    s3_drop_versions_of(s3_of(store), &key, 1);
    return NULL;
}

bool s3_fits_in_xml(const char *text)
{
    for (const char *at = text; *at; at = g_utf8_next_char(at)) {
        gunichar letter = g_utf8_get_char(at);
        if (g_unichar_iscntrl(letter) || letter == 0xfffe || letter == 0xffff)
            return false;
    }
    return true;
}

struct bulk {
    struct s3_store *s3;
    struct batch batch;
    GString *body;
    bool *spared;               /* for each key */
    GHashTable *refusal_by_key; /* whole key to its place in the caller's array */
    bool has_temporary;
};

/* A marker is empty. An object with bytes under such a key is somebody's data. */
static struct error *is_marker(struct store *store, const char *key, bool *result)
{
    struct store_item item;
    *result = false;
    TRY(store_look(store, key, &item));
    *result = item.type == STORE_FILE && item.size == 0;
    if (item.size && g_str_has_suffix(key, "/") && !s3_serves_files(s3_of(store)))
        log_say(LOG_WARNING, "the object %s holds bytes, so it stays, and its directory with it",
                key);
    return NULL;
}

/* Left behind, "dir_$folder$" would bring the directory back. */
static struct error *remove_legacy_marker(struct s3_store *s3, const char *directory)
{
    g_autofree char *key = g_strconcat(directory, PAGE_LEGACY_MARKER, NULL);
    bool found = false;
    /* The key may be longer than the server allows. */
    TRY(error_ignore(is_marker(&s3->store, key, &found), ERROR_PERMANENT));
    return found ? s3_remove(&s3->store, key) : NULL;
}

/* An empty directory of rclone's has no marker. It goes with a name in it, even a missing one. */
static struct error *remove_real_directory(struct s3_store *s3, const char *directory)
{
    g_autofree char *name = random_name(), *key = path_join(directory, name);
    return s3_remove(&s3->store, key);
}

/* SeaweedFS takes "a/" for "a". Deleting a directory's marker a second time, as recovery may, would
 * delete the file that has since got its name. */
static struct error *check_marker(struct s3_store *s3, const char *marker, bool *deletable)
{
    g_autofree char *key = g_strndup(marker, strlen(marker) - 1);
    struct store_item file;
    TRY(remove_legacy_marker(s3, key));
    if (s3_serves_files(s3)) {
        TRY(remove_real_directory(s3, key));
        /* Some versions refuse every key that ends in a slash. */
        TRY(error_ignore(is_marker(&s3->store, marker, deletable), ERROR_PERMANENT));
    } else {
        TRY(is_marker(&s3->store, marker, deletable));
    }
    if (!*deletable)
        return NULL;
    TRY(error_ignore(store_look(&s3->store, key, &file), ERROR_PERMANENT));
    return file.type == STORE_FILE ? s3_holds_an_object(s3, key, deletable) : NULL;
}

static struct error *spare_if_unsafe(void *context, size_t index)
{
    const struct bulk *bulk = context;
    const char *key = bulk->batch.keys[index];
    bool deletable = true, is_missing = false;
    struct error *error = g_str_has_suffix(key, "/") ? check_marker(bulk->s3, key, &deletable)
                                                     : is_below_file(bulk->s3, key, &is_missing);
    bulk->spared[index] = error || !deletable || is_missing;
    return batch_note(&bulk->batch, index, error);
}

static struct error *remove_singly(void *context, size_t index)
{
    const struct bulk *bulk = context;
    if (bulk->spared[index])
        return NULL;
    TRY(batch_check_look(&bulk->batch, index));
    return batch_note(&bulk->batch, index, s3_remove(&bulk->s3->store, bulk->batch.keys[index]));
}

static struct error *add_key(struct bulk *bulk, size_t index)
{
    struct s3_store *s3 = bulk->s3;
    const char *key = bulk->batch.keys[index];
    struct error **refusal = &bulk->batch.refusals[index];
    if ((*refusal = error_wrap(s3_check_key(&s3->address, key), "DELETE %s", key)))
        return NULL;
    g_autofree char *whole = g_strconcat(s3->address.prefix, key, NULL);
    if (!s3_fits_in_xml(whole) || g_hash_table_contains(bulk->refusal_by_key, whole))
        return remove_singly(bulk, index);
    bulk->has_temporary |= s3_is_temporary(key);
    g_autofree char *escaped = g_markup_escape_text(whole, -1);
    g_string_append_printf(bulk->body, "<Object><Key>%s</Key></Object>", escaped);
    g_hash_table_insert(bulk->refusal_by_key, g_steal_pointer(&whole), refusal);
    return NULL;
}

static struct error *note_refusal(struct bulk *bulk, const xml *element)
{
    struct error *error = error_ignore(s3_reply_error(400, element), ERROR_ABSENT);
    const char *key = xml_text(element, "Key");
    struct error **refusal = g_hash_table_lookup(bulk->refusal_by_key, key);
    if (!refusal)
        return error;
    key += strlen(bulk->s3->address.prefix);
    *refusal = error_first(*refusal, error_wrap(error, "DELETE %s", key));
    return NULL;
}

struct error *s3_delete_objects(struct s3_store *s3, struct s3_call *call, const char *objects,
                                unsigned count, bool quiet)
{
    g_autofree char *text =
        g_strconcat("<Delete>", quiet ? "<Quiet>true</Quiet>" : "", objects, "</Delete>", NULL);
    struct store_source body = store_source_from_memory(text, strlen(text));
    *call = (struct s3_call){.kind = STORE_DELETE,
                             .method = "POST",
                             .body = &body,
                             .destroys = true,
                             .with_md5 = true,
                             .result = "DeleteResult",
                             .server_work = count * MIB};
    request_parameter(&call->query, "delete", "");
    struct error *error = s3_perform(s3, call);
    call->body = NULL;
    return error;
}

/* Only the full reply tells whether the bucket keeps versions. */
static struct error *send_bulk(struct bulk *bulk)
{
    AUTO_CALL call;
    TRY(s3_delete_objects(bulk->s3, &call, bulk->body->str, g_hash_table_size(bulk->refusal_by_key),
                          !bulk->has_temporary));
    for (const xml *child = call.document->first_child; child; child = child->next) {
        if (xml_is(child, "Error"))
            TRY(note_refusal(bulk, child));
        if (g_str_equal(xml_text(child, "DeleteMarker"), "true"))
            bulk->s3->store.capabilities |= STORE_KEEPS_VERSIONS;
    }
    return NULL;
}

static struct error *remove_together(struct bulk *bulk)
{
    const struct batch *batch = &bulk->batch;
    for (size_t i = 0; i < batch->count; i++)
        TRY(bulk->spared[i] ? NULL : add_key(bulk, i));
    bool has_keys = g_hash_table_size(bulk->refusal_by_key);
    for (size_t i = 0; has_keys && i < batch->count; i++)
        TRY(bulk->spared[i] ? NULL : batch_check_look(batch, i));
    TRY(has_keys ? send_bulk(bulk) : NULL);
    s3_drop_versions_of(bulk->s3, batch->keys, batch->count);
    return NULL;
}

static struct error *remove_all(struct bulk *bulk)
{
    struct s3_store *s3 = bulk->s3;
    TRY(s3_cleaner_before_delete(s3, bulk->batch.keys, bulk->batch.count));
    TRY(batch_for_each(&bulk->batch, spare_if_unsafe, bulk));
    if (!s3->quirks.deletes_singly) {
        struct error *error = remove_together(bulk);
        if (!error_is(error, ERROR_UNSUPPORTED))
            return error;
        error_free(error);
        s3->quirks.deletes_singly = true;
    }
    return batch_for_each(&bulk->batch, remove_singly, bulk);
}

struct error *s3_remove_many(struct store *store, const char *const *keys, size_t count,
                             struct error **refusals)
{
    g_autoptr(GString) body = g_string_new(NULL);
    g_autoptr(GHashTable) places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree bool *spared = g_new0(bool, count);
    struct bulk bulk = {s3_of(store), batch_begin(store, keys, count, refusals), body, spared,
                        .refusal_by_key = places};
    return error_wrap(batch_end(&bulk.batch, remove_all(&bulk)), "delete %zu keys", count);
}
