/* The calls of a store in memory that has directories and renames. */
#include <errno.h>
#include <sched.h>
#include <string.h>

#include "base/io.h"
#include "base/path.h"
#include "base/scope.h"
#include "tests/support/memory_store.h"

#define CHUNK (256 * KIB)
#define UMASK 022

static struct error *check_parent(struct memory_server *server, const char *key)
{
    g_autofree char *above = path_parent(key);
    const struct memory_node *parent = memory_find(server, above);
    return parent && !parent->data ? NULL : error_system(ENOENT, "the parent of %s", key);
}

static bool is_empty(struct memory_server *server, const char *key)
{
    g_autoptr(GPtrArray) below = memory_below(server, key);
    return below->len == 0;
}

/* Gives the node and what it starts with. It stays valid if it loses its name. */
static struct error *open_file(struct memory_server *server, const char *key, bool keep,
                               struct memory_node **node, GBytes **start)
{
    MEMORY_LOCKED(server);
    TRY(check_parent(server, key));
    struct memory_node *found = memory_find(server, key);
    if (found && !found->data)
        return error_system(EISDIR, "write %s", key);
    TRY(found ? NULL : memory_admit(server, key, MEMORY_NAME_SIZE));
    *start = found && keep ? g_bytes_ref(found->data) : g_bytes_new(NULL, 0);
    *node = g_atomic_rc_box_acquire(found ?: memory_add(server, key, NULL));
    memory_write(server, *node, *start, 0);
    return NULL;
}

static struct store_item show_part(struct memory_server *server, struct memory_node *node,
                                   GBytes *whole, size_t size, int64_t mtime)
{
    MEMORY_LOCKED(server);
    g_autoptr(GBytes) part = g_bytes_new_from_bytes(whole, 0, size);
    memory_write(server, node, part, memory_server_has(server, MEMORY_NO_TIMES) ? 0 : mtime);
    return memory_describe(server, node, false);
}

static struct error *admit(struct memory_server *server, size_t size)
{
    MEMORY_LOCKED(server);
    return memory_admit(server, "a file", size);
}

/* Others see the file grow, and a writer that dies leaves a part of it. */
static struct error *fill(struct memory_server *server, struct memory_node *node, GBytes *start,
                          const struct store_source *source, struct store_item *stored)
{
    size_t kept = g_bytes_get_size(start), size = kept + source->size;
    char *bytes = g_malloc(size + 1);
    g_autoptr(GBytes) whole = g_bytes_new_take(bytes, size);
    if (kept)
        memcpy(bytes, g_bytes_get_data(start, NULL), kept);
    for (int64_t offset = 0; offset < source->size; offset += CHUNK) {
        size_t length = MIN(CHUNK, source->size - offset);
        sched_yield();
        TRY(source->read(source->context, bytes + kept + offset, length, offset));
        TRY(admit(server, length));
        show_part(server, node, whole, kept + offset + length, 0);
    }
    struct store_item item = show_part(server, node, whole, size, source->mtime);
    if (stored)
        *stored = item;
    return NULL;
}

static struct error *write_file(struct store *store, const char *key, bool keep,
                                const struct store_source *source, struct store_item *stored)
{
    struct memory_node *node = NULL;
    g_autoptr(GBytes) start = NULL;
    TRY(memory_begin(store, key, STORE_PUT));
    TRY(open_file(memory_server_of(store), key, keep, &node, &start));
    struct error *error = fill(memory_server_of(store), node, start, source, stored);
    memory_node_release(node);
    return error;
}

static struct error *put(struct store *store, const char *key, const struct store_source *source,
                         G_GNUC_UNUSED const struct store_item *expect, struct store_item *stored)
{
    return write_file(store, key, false, source, stored);
}

static struct error *append(struct store *store, const char *key, const struct store_source *source,
                            struct store_item *stored)
{
    if (memory_server_has(memory_server_of(store), MEMORY_NO_APPEND))
        return error_new(ERROR_UNSUPPORTED, "append to %s", key);
    return write_file(store, key, true, source, stored);
}

struct error *memory_land_file(struct memory_server *server, const char *key, GBytes *data,
                               int64_t mtime)
{
    TRY(check_parent(server, key));
    TRY(memory_admit(server, key, MEMORY_NAME_SIZE + g_bytes_get_size(data)));
    memory_write(server, memory_add(server, key, NULL), data,
                 memory_server_has(server, MEMORY_NO_TIMES) ? 0 : mtime);
    return NULL;
}

static struct error *mkdir_with_mode(struct store *store, const char *key, unsigned mode)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, key, STORE_OTHER_REQUEST));
    MEMORY_LOCKED(server);
    TRY(check_parent(server, key));
    if (memory_find(server, key))
        return error_system(EEXIST, "make directory %s", key);
    TRY(memory_admit(server, key, MEMORY_NAME_SIZE));
    memory_add(server, key, NULL)->mode = mode & ~UMASK;
    return NULL;
}

static struct error *make_directory(struct store *store, const char *key)
{
    return mkdir_with_mode(store, key, store_directory_mode(key));
}

static struct error *remove_directory(struct store *store, const char *key)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, key, STORE_DELETE));
    MEMORY_LOCKED(server);
    const struct memory_node *node = memory_find(server, key);
    if (!node || node->data || !is_empty(server, key))
        return error_system(!node || node->data ? ENOENT : ENOTEMPTY, "delete %s", key);
    memory_remove(server, key);
    return NULL;
}

static void move(struct memory_server *server, const char *from, const char *to)
{
    struct memory_node *node = g_atomic_rc_box_acquire(memory_find(server, from));
    memory_remove(server, from);
    memory_add(server, to, node);
    memory_node_release(node);
}

static struct error *rename_key(struct store *store, const char *from, const char *to, bool over)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, to, STORE_MOVE));
    MEMORY_LOCKED(server);
    TRY(check_parent(server, to));
    const struct memory_node *source = memory_find(server, from), *target = memory_find(server, to);
    if (!source)
        return error_system(ENOENT, "rename %s", from);
    if (target && (!over || !source->data != !target->data || !is_empty(server, to)))
        return error_system(EEXIST, "rename to %s", to);
    if (source == target && g_ascii_strcasecmp(from, to) != 0) /* two links of one file */
        return NULL;
    if (path_within(to, from))
        return error_system(EINVAL, "rename to %s", to);
    g_autoptr(GPtrArray) keys = memory_below(server, from);
    move(server, from, to);
    FOR_EACH(char, key, keys) {
        g_autofree char *new_key = g_strconcat(to, key + strlen(from), NULL);
        move(server, key, new_key);
    }
    return NULL;
}

static struct error *rename_over(struct store *store, const char *from, const char *to)
{
    return rename_key(store, from, to,
                      !memory_server_has(memory_server_of(store), MEMORY_NO_OVERWRITE));
}

static struct error *rename_new(struct store *store, const char *from, const char *to)
{
    return rename_key(store, from, to, false);
}

static struct error *add_link(struct store *store, const char *from, const char *to)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, to, STORE_OTHER_REQUEST));
    MEMORY_LOCKED(server);
    TRY(check_parent(server, to));
    struct memory_node *node = memory_find(server, from);
    if (!node || !node->data || memory_find(server, to))
        return error_system(!node ? ENOENT : node->data ? EEXIST : EPERM, "link %s", from);
    TRY(memory_admit(server, to, MEMORY_NAME_SIZE));
    memory_add(server, to, node);
    return NULL;
}

/* Runs an assignment to `node` as one request. */
#define CHANGE_NODE(assignment)                                                                    \
    TRY(memory_begin(store, key, STORE_OTHER_REQUEST));                                            \
    MEMORY_LOCKED(memory_server_of(store));                                                        \
    struct memory_node *node = memory_find(memory_server_of(store), key);                          \
    return node ? ((assignment), NULL) : error_system(ENOENT, "change %s", key)

static struct error *set_time(struct store *store, const char *key, int64_t mtime)
{
    CHANGE_NODE(node->mtime = mtime);
}

static struct error *set_mode(struct store *store, const char *key, unsigned mode,
                              G_GNUC_UNUSED const char *acl_of)
{
    CHANGE_NODE(node->mode = mode);
}

static struct error *set_owner(struct store *store, const char *key, uint32_t uid, uint32_t gid)
{
    CHANGE_NODE((node->uid = uid, node->gid = gid));
}

/* Nothing is ever lost here, but it is one more call that can fail. */
static struct error *flush(struct store *store)
{
    return memory_begin(store, "", STORE_STAT);
}

void memory_add_directory_calls(struct store_ops *ops, const struct memory_server *server)
{
    ops->put = put, ops->append = append;
    ops->mkdir = make_directory, ops->rmdir = remove_directory, ops->rename = rename_over;
    if (!memory_server_has(server, MEMORY_NO_FLUSH))
        ops->flush = flush;
    if (!memory_server_has(server, MEMORY_NO_LINKS))
        ops->link = add_link, ops->rename_new = rename_new;
    if (!memory_server_has(server, MEMORY_NO_TIMES))
        ops->set_time = set_time;
    if (!memory_server_has(server, MEMORY_NO_MODES))
        ops->set_mode = set_mode, ops->set_owner = set_owner,
        ops->mkdir_with_mode = mkdir_with_mode;
}
