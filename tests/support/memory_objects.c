/* The calls of a store in memory that has objects, as S3 does. */
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/lease.h"
#include "base/path.h"
#include "base/scope.h"
#include "tests/support/memory_store.h"

#define SMALLEST_PART (5 * MIB)

static struct stamp hash_of(GBytes *bytes)
{
    struct stamp stamp;
    struct sha256 hash = sha256_of(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    g_strlcpy(stamp.text, hash.hex, sizeof stamp.text);
    return stamp;
}

static struct error *receive(struct store *store, const struct store_source *source, GBytes **bytes)
{
    char *buffer = g_malloc(source->size + 1);
    *bytes = g_bytes_new_take(buffer, source->size);
    for (int64_t offset = 0; offset < source->size; offset += MIB)
        TRY(source->read(source->context, buffer + offset, MIN(MIB, source->size - offset),
                         offset));
    if (source->sha256 && store_has(store, STORE_CHECKS_HASH) &&
        !g_str_equal(source->sha256, hash_of(*bytes).text))
        return error_new(ERROR_DAMAGED, "the upload does not match its hash");
    return lease_check();
}

static struct error *check_target(struct memory_server *server, const char *key,
                                  const struct store_item *expect)
{
    const struct memory_node *old = memory_find(server, key);
    if (expect &&
        (expect->type == STORE_NOTHING ? old != NULL
                                       : !old || !g_str_equal(old->etag.text, expect->stamp.text)))
        return error_system(EEXIST, "the condition on %s", key);
    return NULL;
}

/* Bytes that `are_parts` have their room already. */
static struct error *write_object(struct memory_server *server, const char *key, GBytes *bytes,
                                  bool are_parts, int64_t mtime, const struct store_item *expect,
                                  struct store_item *stored)
{
    TRY(check_target(server, key, expect));
    TRY(are_parts ? NULL : memory_admit(server, key, MEMORY_NAME_SIZE + g_bytes_get_size(bytes)));
    struct memory_node *node = memory_add(server, key, NULL);
    memory_write(server, node, bytes, mtime);
    if (stored)
        *stored = memory_describe(server, node, false);
    return NULL;
}

static bool honours(const struct memory_server *server, enum store_capability capability)
{
    if (capability == STORE_CHECKS_PARTS)
        return !memory_server_has(server, MEMORY_NO_HASHES);
    if (capability == STORE_COPIES_FROM_IF)
        return true;
    if (capability == STORE_FINISHES_IF && memory_server_has(server, MEMORY_JOINS_BLINDLY))
        return false;
    return !memory_server_has(server, MEMORY_NO_CONDITIONS) &&
           (capability == STORE_PUTS_IF || !memory_server_has(server, MEMORY_ONLY_PUT_IF));
}

static struct error *trial(struct store *store, enum store_capability capability, unsigned *found)
{
    TRY(memory_begin(store, "", STORE_OTHER_REQUEST));
    MEMORY_LOCKED(memory_server_of(store));
    TRY(memory_admit(memory_server_of(store), "a trial", MEMORY_NAME_SIZE));
    if (honours(memory_server_of(store), capability))
        *found |= capability | (capability == STORE_PUTS_IF ? STORE_PUTS_IF_ABSENT : 0);
    if (*found & STORE_PUTS_IF && memory_server_has(memory_server_of(store), MEMORY_JOINS_BLINDLY))
        store->capabilities |= STORE_JOINS_BLINDLY;
    return NULL;
}

static struct error *destroy(struct memory_server *server, const char *key,
                             const struct store_item *expect)
{
    MEMORY_LOCKED(server);
    TRY(check_target(server, key, expect));
    memory_remove(server, key);
    return NULL;
}

static struct error *put(struct store *store, const char *key, const struct store_source *source,
                         const struct store_item *expect, struct store_item *stored)
{
    struct memory_server *server = memory_server_of(store);
    g_autoptr(GBytes) bytes = NULL;
    TRY(memory_begin(store, key, STORE_PUT));
    expect = honours(server, STORE_PUTS_IF) ? expect : NULL;
    if (memory_server_has(server, MEMORY_IN_PLACE)) {
        TRY(destroy(server, key, g_steal_pointer(&expect)));
        sched_yield();
    }
    TRY(receive(store, source, &bytes));
    MEMORY_LOCKED(server);
    return write_object(server, key, bytes, false, source->mtime, expect, stored);
}

struct error *memory_land_object(struct memory_server *server, const char *key, GBytes *data,
                                 int64_t mtime, const struct store_item *expect)
{
    return write_object(server, key, data, false, mtime,
                        honours(server, STORE_PUTS_IF) ? expect : NULL, NULL);
}

static struct error *check_source(struct memory_server *server, const struct memory_node *node,
                                  const struct store_range *range)
{
    TRY(memory_check_readable(server, range->key, node));
    if (*range->stamp.text && !g_str_equal(range->stamp.text, node->etag.text))
        return error_system(EEXIST, "the condition on %s", range->key);
    return range->offset + range->size > (int64_t)g_bytes_get_size(node->data)
               ? error_system(EINVAL, "the range of %s", range->key)
               : NULL;
}

static struct error *copy(struct store *store, const struct store_range *from, const char *to,
                          const struct store_item *expect, struct store_item *stored)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, to, STORE_MOVE));
    MEMORY_LOCKED(server);
    const struct memory_node *node = memory_find(server, from->key);
    TRY(check_source(server, node, from));
    g_autoptr(GBytes) bytes = g_bytes_ref(node->data);
    return write_object(server, to, bytes, false, node->mtime,
                        honours(server, STORE_COPIES_IF) ? expect : NULL, stored);
}

static void remove_object(struct memory_server *server, const char *key)
{
    MEMORY_LOCKED(server);
    memory_remove(server, key);
    if (g_str_has_suffix(key, "/")) {
        g_autofree char *marker = g_strdup_printf("%.*s_$folder$", (int)strlen(key) - 1, key);
        memory_remove(server, marker);
    }
}

static struct error *remove_many(struct store *store, const char *const *keys, size_t count,
                                 struct error **refusals)
{
    memset(refusals, 0, count * sizeof *refusals);
    TRY(memory_begin(store, "", STORE_DELETE));
    for (size_t i = 0; i < count; i++) {
        if (g_str_has_prefix(keys[i], "../"))
            refusals[i] = error_system(EINVAL, "%s", keys[i]);
        else
            remove_object(memory_server_of(store), keys[i]);
    }
    return NULL;
}

static char *part_name(const struct store_upload *upload, unsigned number)
{
    return g_strdup_printf("%s//%s/%u", upload->key, upload->id, number);
}

static GBytes *find_part(struct memory_server *server, const struct store_upload *upload,
                         unsigned number)
{
    g_autofree char *name = part_name(upload, number);
    return g_hash_table_lookup(memory_parts(server), name);
}

/* The id starts with the time to set. A server with blocks knows nothing of uploads. */
static struct error *upload_begin(struct store *store, const char *key, int64_t mtime, char **id)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, key, STORE_OTHER_REQUEST));
    MEMORY_LOCKED(server);
    g_autofree char *name = random_name();
    *id = g_strdup_printf("%" PRId64 "_%s", mtime, name);
    if (!memory_server_has(server, MEMORY_BLOCKS))
        g_hash_table_insert(memory_parts(server), part_name(&(struct store_upload){key, *id}, 0),
                            g_bytes_new("", 1));
    return NULL;
}

static struct error *upload_part(struct store *store, const struct store_upload *upload,
                                 unsigned number, const struct store_source *source,
                                 const struct store_range *range, struct stamp *tag)
{
    struct memory_server *server = memory_server_of(store);
    g_autoptr(GBytes) bytes = NULL;
    TRY(memory_begin(store, upload->key, source ? STORE_PUT : STORE_MOVE));
    if (source)
        TRY(receive(store, source, &bytes));
    else if (memory_server_has(server, MEMORY_NO_PART_COPIES))
        return error_new(ERROR_UNSUPPORTED, "copy a part of %s", range->key);
    MEMORY_LOCKED(server);
    if (!memory_server_has(server, MEMORY_BLOCKS) && !find_part(server, upload, 0))
        return error_system(ENOENT, "the upload of %s", upload->key);
    if (!source) {
        const struct memory_node *node = memory_find(server, range->key);
        TRY(check_source(server, node, range));
        bytes = g_bytes_new_from_bytes(node->data, range->offset, range->size);
    }
    TRY(memory_admit(server, upload->key, g_bytes_get_size(bytes)));
    *tag = hash_of(bytes);
    tag->text[32] = '\0';
    g_hash_table_insert(memory_parts(server), part_name(upload, number), g_bytes_ref(bytes));
    return NULL;
}

GBytes *memory_join_parts(struct memory_server *server, const struct store_upload *upload,
                          unsigned count)
{
    g_autoptr(GByteArray) joined = g_byte_array_new();
    for (unsigned number = 1; number <= count; number++) {
        GBytes *part = find_part(server, upload, number);
        if (!part)
            return NULL;
        g_byte_array_append(joined, g_bytes_get_data(part, NULL), g_bytes_get_size(part));
    }
    return g_byte_array_free_to_bytes(g_steal_pointer(&joined));
}

static struct error *upload_finish(struct store *store, const struct store_upload *upload,
                                   const struct stamp *tags, unsigned count,
                                   const struct store_item *expect, struct store_item *stored)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, upload->key, STORE_OTHER_REQUEST));
    MEMORY_LOCKED(server);
    for (unsigned number = 1; number <= count; number++) {
        GBytes *part = find_part(server, upload, number);
        if (!part || strncmp(hash_of(part).text, tags[number - 1].text, 32) != 0)
            return error_system(ENOENT, "part %u of %s", number, upload->key);
        if (number < count && g_bytes_get_size(part) < SMALLEST_PART)
            return error_system(EINVAL, "part %u of %s is too small", number, upload->key);
        size_t first = g_bytes_get_size(find_part(server, upload, 1));
        if (number < count ? g_bytes_get_size(part) != first : g_bytes_get_size(part) > first)
            return error_system(EINVAL, "part %u of %s has another size", number, upload->key);
    }
    g_autoptr(GBytes) bytes = memory_join_parts(server, upload, count);
    int64_t mtime = g_ascii_strtoll(upload->id, NULL, 10);
    struct store_item item;
    TRY(write_object(server, upload->key, bytes, true, mtime,
                     honours(server, STORE_FINISHES_IF) ? expect : NULL, &item));
    memory_discard_parts(server, upload->key, upload->id);
    if (stored)
        stored->stamp = item.stamp;
    return NULL;
}

static struct error *upload_abort(struct store *store, const struct store_upload *upload)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, upload->key, STORE_OTHER_REQUEST));
    MEMORY_LOCKED(server);
    if (!memory_server_has(server, MEMORY_BLOCKS))
        memory_discard_parts(server, upload->key, upload->id);
    else if (path_within(upload->key, STORE_STAGE) && !memory_find(server, upload->key))
        memory_discard_parts(server, upload->key, ""); /* by writing and deleting an empty object */
    return NULL;
}

void memory_add_object_calls(struct store_ops *ops)
{
    ops->put = put, ops->copy = copy, ops->remove_many = remove_many, ops->trial = trial;
    ops->upload_begin = upload_begin, ops->upload_part = upload_part;
    ops->upload_finish = upload_finish, ops->upload_abort = upload_abort;
}
