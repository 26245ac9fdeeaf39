/* The calls that both kinds of store have. */
#include "tests/support/memory_store.h"

#include <errno.h>
#include <string.h>

#include "base/io.h"
#include "base/lease.h"
#include "base/path.h"
#include "base/scope.h"
#include "store/listing.h"

#define CHUNK (256 * KIB)
#define FOLDER_SUFFIX "_$folder$"

struct memory_store {
    struct store store;
    struct store_ops ops;
    struct memory_server *server;
};

struct memory_server *memory_server_of(const struct store *store)
{
    return ((const struct memory_store *)store)->server;
}

struct error *memory_begin(struct store *store, const char *key, enum store_request kind)
{
    store->requests[kind]++;
    if (memory_server_has(memory_server_of(store), MEMORY_IN_PLACE)) /* only a reply shows it */
        store->capabilities |= STORE_WRITES_IN_PLACE;
    bool is_marker = store_has(store, STORE_OBJECTS) && g_str_has_suffix(key, "/");
    g_autofree char *path = g_strndup(key, strlen(key) - is_marker);
    if (store->cancelled || (*path && !path_is_safe(path)))
        return error_system(store->cancelled ? EINTR : EINVAL, "%s", key);
    if (store_has(store, STORE_BENDS_PATHS) && strchr(key, '\\'))
        return error_new(ERROR_INVALID, "the server would turn the backslash into a slash");
    return kind == STORE_GET || kind == STORE_LIST || kind == STORE_STAT ? NULL
                                                                         : lease_begin_call();
}

static struct error *memory_connect(struct store *store)
{
    return memory_begin(store, "", STORE_LIST);
}

static struct error *memory_stat(struct store *store, const char *key, struct store_item *item)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, key, STORE_STAT));
    MEMORY_LOCKED(server);
    const struct memory_node *node = memory_find(server, key);
    if (!node)
        return error_system(ENOENT, "look at %s", key);
    *item = memory_describe(server, node, false);
    return NULL;
}

/* Of objects, a directory is a common prefix or one of two kinds of marker. */
static struct error *memory_list(struct store *store, const char *key,
                                 struct store_listing *entries)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, key, STORE_LIST));
    MEMORY_LOCKED(server);
    bool has_objects = store_has(store, STORE_OBJECTS);
    if (!has_objects && (!memory_find(server, key) || memory_find(server, key)->data))
        return error_system(ENOENT, "list %s", key);
    g_autoptr(GPtrArray) keys = memory_below(server, key);
    g_autoptr(GHashTable) prefixes = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH(char, below, keys) {
        char *name = below + strlen(key) + (*key != '\0'), *end = strchr(name, '/');
        if (has_objects && !end && g_str_has_suffix(name, FOLDER_SUFFIX))
            end = name + strlen(name) - strlen(FOLDER_SUFFIX);
        struct store_item item = {.type = STORE_DIRECTORY};
        if (end)
            *end = '\0';
        else
            item = memory_describe(server, memory_find(server, below), true);
        if (!end || (has_objects && g_hash_table_add(prefixes, name)))
            TRY(store_listing_add(entries, name, &item));
    }
    return NULL;
}

static struct error *find_content(struct memory_server *server, const char *key,
                                  struct store_item *seen, GBytes **content)
{
    MEMORY_LOCKED(server);
    const struct memory_node *node = memory_find(server, key);
    TRY(memory_check_readable(server, key, node));
    if (seen)
        *seen = memory_describe(server, node, false);
    *content = g_bytes_ref(node->data);
    return NULL;
}

static struct error *memory_get(struct store *store, const char *key, int64_t offset, int64_t size,
                                const struct store_sink *sink, struct store_item *seen)
{
    TRY(memory_begin(store, key, STORE_GET));
    g_autoptr(GBytes) content = NULL;
    TRY(find_content(memory_server_of(store), key, seen, &content));
    const char *bytes = g_bytes_get_data(content, NULL);
    int64_t length = (int64_t)g_bytes_get_size(content);
    for (int64_t end = size < 0 ? length : MIN(offset + size, length); offset < end;
         offset += CHUNK)
        TRY(sink->write(sink->context, bytes + offset, MIN(CHUNK, end - offset)));
    return NULL;
}

static struct error *memory_remove_file(struct store *store, const char *key)
{
    struct memory_server *server = memory_server_of(store);
    TRY(memory_begin(store, key, STORE_DELETE));
    MEMORY_LOCKED(server);
    const struct memory_node *node = memory_find(server, key);
    if (!store_has(store, STORE_OBJECTS) && (!node || !node->data))
        return error_system(node ? EISDIR : ENOENT, "delete %s", key);
    memory_remove(server, key);
    return NULL;
}

void memory_land(struct memory_server *server, const char *key, GBytes *data, int64_t mtime,
                 const struct store_item *expect)
{
    MEMORY_LOCKED(server);
    error_free(memory_server_has(server, MEMORY_OBJECTS)
                   ? memory_land_object(server, key, data, mtime, expect)
                   : memory_land_file(server, key, data, mtime));
}

static void memory_close(struct store *store)
{
    g_free(store);
}

static unsigned declared_capabilities(const struct memory_server *server)
{
    unsigned secure = memory_server_has(server, MEMORY_CLEAR_TEXT) ? 0 : STORE_SECURE_CHANNEL;
    if (memory_server_has(server, MEMORY_OBJECTS))
        return secure | STORE_OBJECTS |
               (memory_server_has(server, MEMORY_BENDS_PATHS) ? STORE_BENDS_PATHS : 0) |
               (memory_server_has(server, MEMORY_NO_HASHES) ? 0 : STORE_CHECKS_HASH);
    return secure | STORE_DIRECTORIES | STORE_HOLDS_ANY_BYTES |
           (memory_server_has(server, MEMORY_NO_TIMES) ? 0 : STORE_SETS_TIME) |
           (memory_server_has(server, MEMORY_NO_MODES)
                ? 0
                : STORE_SETS_MODES | STORE_MIRRORS_MODES | STORE_LOCAL_OWNERS);
}

struct store *memory_store_open(struct memory_server *server, const struct store_config *config)
{
    struct memory_store *memory = g_new0(struct memory_store, 1);
    memory->server = server;
    memory->ops = (struct store_ops){.connect = memory_connect,
                                     .stat = memory_stat,
                                     .list = memory_list,
                                     .get = memory_get,
                                     .remove = memory_remove_file,
                                     .close = memory_close};
    if (memory_server_has(server, MEMORY_OBJECTS))
        memory_add_object_calls(&memory->ops);
    else
        memory_add_directory_calls(&memory->ops, server);
    memory->store.ops = &memory->ops;
    memory->store.name = g_strdup(config->url);
    memory->store.capabilities = declared_capabilities(server);
    memory->store.connections = config->connections ?: 8;
    return &memory->store;
}
