#include "tests/support/memory_server.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/scope.h"

#define KERNEL_TICK (4 * MILLISECOND)

struct memory_server {
    pthread_rwlock_t lock;
    unsigned traits, copies;
    GTree *names; /* by their folded keys */
    GHashTable *parts;
    int64_t capacity;
    unsigned refusals, archive_refusals, writes;
};

struct name {
    char *key;
    struct memory_node *node;
};

static void clear_node(void *node)
{
    g_bytes_unref(((struct memory_node *)node)->data);
}

void memory_node_release(void *node)
{
    g_atomic_rc_box_release_full(node, clear_node);
}

static void free_name(void *name)
{
    memory_node_release(((struct name *)name)->node);
    g_free(((struct name *)name)->key);
    g_free(name);
}

static int compare_keys(const void *a, const void *b, void *server)
{
    return memory_server_has(server, MEMORY_FOLDS_CASE) ? g_ascii_strcasecmp(a, b) : strcmp(a, b);
}

static struct memory_server *server_with(unsigned traits)
{
    struct memory_server *server = g_new(struct memory_server, 1);
    *server =
        (struct memory_server){.lock = PTHREAD_RWLOCK_INITIALIZER,
                               .traits = traits,
                               .capacity = INT64_MAX,
                               .names = g_tree_new_full(compare_keys, server, NULL, free_name),
                               .parts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                                              (GDestroyNotify)g_bytes_unref)};
    if (!(traits & MEMORY_OBJECTS))
        memory_add(server, "", NULL);
    return server;
}

struct memory_server *memory_server_new(const char *traits)
{
    static const char *const known[] = {
        "objects",     "clear-text", "clock-behind", "no-overwrite",  "no-times",
        "no-links",    "no-modes",   "coarse",       "folds-case",    "no-conditions",
        "only-put-if", "no-hashes",  "in-place",     "joins-blindly", "no-part-copies",
        "blocks",      "new-etags",  "bends-paths",  "no-flush",      "no-append"};
    g_auto(GStrv) words = g_strsplit(traits, "+", -1);
    unsigned found = 0, count = g_strv_contains((const char *const *)words, "directory");
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++)
        if (g_strv_contains((const char *const *)words, known[i]))
            found |= 1U << i, count++;
    return count == g_strv_length(words) ? server_with(found) : NULL;
}

void memory_server_free(struct memory_server *server)
{
    g_tree_unref(server->names);
    g_hash_table_unref(server->parts);
    g_free(server);
}

bool memory_server_has(const struct memory_server *server, enum memory_trait trait)
{
    return server->traits & trait;
}

struct memory_server *memory_lock(struct memory_server *server)
{
    pthread_rwlock_wrlock(&server->lock);
    return server;
}

void memory_unlock(struct memory_server **server)
{
    pthread_rwlock_unlock(&(*server)->lock);
}

GHashTable *memory_parts(struct memory_server *server)
{
    return server->parts;
}

static gboolean has_prefix(void *name, G_GNUC_UNUSED void *part, void *prefix)
{
    return g_str_has_prefix(name, prefix);
}

void memory_discard_parts(struct memory_server *server, const char *key, const char *id)
{
    g_autofree char *prefix = g_strconcat(key, "//", id, NULL);
    g_hash_table_foreach_remove(server->parts, has_prefix, prefix);
}

static void discard_blocks(struct memory_server *server, const char *key)
{
    if (memory_server_has(server, MEMORY_BLOCKS))
        memory_discard_parts(server, key, "");
}

static int64_t used(struct memory_server *server)
{
    int64_t bytes = 0;
    for (GTreeNode *at = g_tree_node_first(server->names); at; at = g_tree_node_next(at)) {
        GBytes *data = ((const struct name *)g_tree_node_value(at))->node->data;
        bytes += MEMORY_NAME_SIZE + (data ? (int64_t)g_bytes_get_size(data) : 0);
    }
    g_autoptr(GList) parts = g_hash_table_get_values(server->parts);
    for (const GList *part = parts; part; part = part->next)
        bytes += (int64_t)g_bytes_get_size(part->data);
    return bytes;
}

struct error *memory_admit(struct memory_server *server, const char *key, size_t size)
{
    if (server->capacity == INT64_MAX || used(server) + (int64_t)size <= server->capacity)
        return NULL;
    server->refusals++;
    return error_system(ENOSPC, "write %s", key);
}

void memory_server_leave_room(struct memory_server *server, int64_t room)
{
    MEMORY_LOCKED(server);
    server->capacity = used(server) + room;
}

void memory_server_lift_limit(struct memory_server *server)
{
    MEMORY_LOCKED(server);
    server->capacity = INT64_MAX;
}

int64_t memory_server_room(struct memory_server *server)
{
    MEMORY_LOCKED(server);
    return server->capacity - used(server);
}

unsigned memory_server_take_refusals(struct memory_server *server)
{
    MEMORY_LOCKED(server);
    unsigned count = server->refusals;
    server->refusals = 0;
    return count;
}

void memory_server_archive(struct memory_server *server, const char *key)
{
    MEMORY_LOCKED(server);
    memory_find(server, key)->is_archived = true;
}

void memory_server_restore(struct memory_server *server)
{
    MEMORY_LOCKED(server);
    for (GTreeNode *at = g_tree_node_first(server->names); at; at = g_tree_node_next(at))
        ((struct name *)g_tree_node_value(at))->node->is_archived = false;
}

unsigned memory_server_take_archive_refusals(struct memory_server *server)
{
    MEMORY_LOCKED(server);
    unsigned count = server->archive_refusals;
    server->archive_refusals = 0;
    return count;
}

struct error *memory_check_readable(struct memory_server *server, const char *key,
                                    const struct memory_node *node)
{
    if (!node || !node->data)
        return error_system(ENOENT, "read %s", key);
    server->archive_refusals += node->is_archived;
    return node->is_archived ? error_new(ERROR_ARCHIVED, "%s is archived", key) : NULL;
}

struct memory_node *memory_find(struct memory_server *server, const char *key)
{
    const struct name *name = g_tree_lookup(server->names, key);
    return name ? name->node : NULL;
}

static int64_t server_time(const struct memory_server *server)
{
    int64_t now =
        clock_wall() - (memory_server_has(server, MEMORY_CLOCK_BEHIND) ? 3 * 3600 : 0) * SECOND;
    return now / KERNEL_TICK * KERNEL_TICK + 1;
}

struct memory_node *memory_add(struct memory_server *server, const char *key,
                               struct memory_node *node)
{
    g_autofree char *above = path_parent(key);
    const struct name *parent = *key ? g_tree_lookup(server->names, above) : NULL;
    struct name *name = g_new(struct name, 1);
    name->key = parent ? path_join(parent->key, path_name(key)) : g_strdup(key);
    name->node = node ? g_atomic_rc_box_acquire(node) : g_atomic_rc_box_new0(struct memory_node);
    if (!node)
        *name->node = (struct memory_node){
            .mtime = server_time(server), .mode = 0755, .uid = geteuid(), .gid = getegid()};
    discard_blocks(server, key);
    g_tree_replace(server->names, name->key, name);
    return name->node;
}

void memory_remove(struct memory_server *server, const char *key)
{
    if (g_tree_remove(server->names, key))
        discard_blocks(server, key);
}

GPtrArray *memory_below(struct memory_server *server, const char *directory)
{
    GPtrArray *keys = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *prefix = g_strconcat(directory, *directory ? "/" : "", NULL);
    for (GTreeNode *at = g_tree_lower_bound(server->names, prefix); at; at = g_tree_node_next(at)) {
        const char *key = g_tree_node_key(at);
        g_autofree char *start = g_strndup(key, strlen(prefix));
        if (compare_keys(start, prefix, server) != 0)
            break;
        if (*key)
            g_ptr_array_add(keys, g_strdup(key));
    }
    return keys;
}

void memory_write(struct memory_server *server, struct memory_node *node, GBytes *data,
                  int64_t mtime)
{
    node->mode = node->data ? node->mode : 0644;
    g_bytes_ref(data);
    g_bytes_unref(node->data);
    node->data = data;
    node->written = server_time(server);
    node->mtime = mtime ?: node->written;
    node->is_archived = false;
    if (memory_server_has(server, MEMORY_NEW_ETAGS))
        snprintf(node->etag.text, sizeof node->etag.text, "0x%08X%02X", ++server->writes,
                 server->copies);
    else if (memory_server_has(server, MEMORY_OBJECTS)) /* the same bytes get the same, as on S3 */
        snprintf(node->etag.text, sizeof node->etag.text, "%.30s%02x",
                 sha256_of(g_bytes_get_data(data, NULL), g_bytes_get_size(data)).hex,
                 server->copies);
}

static void stamp_as_ftp(struct store_item *item, bool in_listing)
{
    int64_t tick = in_listing ? 60 * SECOND : SECOND;
    item->mtime = item->mtime / tick * tick;
    struct tm time;
    gmtime_r(&(time_t){item->mtime / SECOND}, &time);
    strftime(item->stamp.text, sizeof item->stamp.text, in_listing ? "%Y%m%d%H%M*" : "%Y%m%d%H%M%S",
             &time);
}

struct store_item memory_describe(const struct memory_server *server,
                                  const struct memory_node *node, bool in_listing)
{
    struct store_item item = {.type = node->data ? STORE_FILE : STORE_DIRECTORY,
                              .size = node->data ? (int64_t)g_bytes_get_size(node->data) : 0,
                              .mtime = node->mtime};
    if (memory_server_has(server, MEMORY_OBJECTS)) {
        item.stamp = node->etag;
        item.mtime = in_listing ? node->written : node->mtime;
        return item;
    }
    if (!memory_server_has(server, MEMORY_NO_MODES)) {
        item.has_mode = item.has_owner = true;
        item.mode = node->mode, item.uid = node->uid, item.gid = node->gid;
    }
    if (node->data && memory_server_has(server, MEMORY_COARSE))
        stamp_as_ftp(&item, in_listing);
    else if (node->data)
        snprintf(item.stamp.text, sizeof item.stamp.text, "%" PRId64, item.mtime);
    return item;
}

struct memory_server *memory_server_copy(struct memory_server *server)
{
    MEMORY_LOCKED(server);
    struct memory_server *copy = server_with(server->traits);
    copy->copies = server->copies + 1;
    g_autoptr(GPtrArray) keys = memory_below(server, "");
    FOR_EACH(char, key, keys) {
        const struct memory_node *original = memory_find(server, key);
        struct memory_node *node = memory_add(copy, key, NULL);
        if (original->data)
            memory_write(copy, node, original->data, 0);
        node->mode = original->mode;
    }
    return copy;
}

GPtrArray *memory_server_keys(struct memory_server *server, const char *directory)
{
    MEMORY_LOCKED(server);
    GPtrArray *keys = memory_below(server, directory);
    for (unsigned i = keys->len; i-- > 0;)
        if (!memory_find(server, keys->pdata[i])->data || g_str_has_suffix(keys->pdata[i], "/"))
            g_ptr_array_remove_index(keys, i);
    return keys;
}

GBytes *memory_server_get(struct memory_server *server, const char *key)
{
    MEMORY_LOCKED(server);
    const struct memory_node *node = memory_find(server, key);
    return node && node->data ? g_bytes_ref(node->data) : NULL;
}

static struct memory_node *find_or_make(struct memory_server *server, const char *key)
{
    struct memory_node *node = memory_find(server, key);
    g_autofree char *parent = path_parent(key);
    if (!node && !memory_server_has(server, MEMORY_OBJECTS))
        find_or_make(server, parent);
    return node ?: memory_add(server, key, NULL);
}

void memory_server_put(struct memory_server *server, const char *key, GBytes *data)
{
    MEMORY_LOCKED(server);
    discard_blocks(server, key);
    if (data)
        memory_write(server, find_or_make(server, key), data, 0);
    else
        memory_remove(server, key);
}

int memory_server_mode(struct memory_server *server, const char *key)
{
    MEMORY_LOCKED(server);
    const struct memory_node *node = memory_find(server, key);
    return node ? (int)node->mode : -1;
}
