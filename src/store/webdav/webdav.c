/* A WebDAV server as a store. */
#include "store/webdav/operations.h"

static struct webdav_store *counted(struct store *store, enum store_request kind)
{
    store->requests[kind]++;
    return webdav_of(store);
}

static struct error *dav_connect(struct store *store)
{
    struct store_item root;
    AUTO_ERROR *error = webdav_stat(counted(store, STORE_OTHER_REQUEST), "", &root);
    if (!error && root.type != STORE_DIRECTORY)
        error = error_new(ERROR_NOT_FOUND, "it is a file");
    if (error_is(error, ERROR_NOT_FOUND))
        return error_new(ERROR_NOT_FOUND,
                         "%s: cannot find the directory (%s): create it or correct the path",
                         store->name, error->message);
    if (error_is(error, ERROR_UNSUPPORTED))
        return error_new(ERROR_UNSUPPORTED,
                         "%s: there is no WebDAV here (%s): switch it on or correct the path",
                         store->name, error->message);
    return error_wrap(g_steal_pointer(&error), "%s", store->name);
}

static struct error *dav_stat(struct store *store, const char *key, struct store_item *item)
{
    return store_about(webdav_stat(counted(store, STORE_STAT), key, item), "look at", key);
}

static struct error *dav_list(struct store *store, const char *key, GPtrArray *entries)
{
    return store_about(webdav_list(counted(store, STORE_LIST), key, entries), "list", key);
}

static struct error *dav_get(struct store *store, const char *key, int64_t offset, int64_t size,
                             const struct store_sink *sink, struct store_item *seen)
{
    return webdav_download(counted(store, STORE_GET), key, offset, size, sink, seen);
}

static struct error *describe_upload(struct store *store, const char *key,
                                     struct store_item *stored)
{
    return stored ? store_about(webdav_stat(webdav_of(store), key, stored), "look at", key) : NULL;
}

static struct error *dav_put(struct store *store, const char *key,
                             const struct store_source *source,
                             G_GNUC_UNUSED const struct store_item *expect,
                             struct store_item *stored)
{
    TRY(webdav_put(counted(store, STORE_PUT), key, source));
    return describe_upload(store, key, stored);
}

static struct error *dav_append(struct store *store, const char *key,
                                const struct store_source *source, struct store_item *stored)
{
    TRY(webdav_append(counted(store, STORE_PUT), key, source));
    return describe_upload(store, key, stored);
}

static struct error *dav_remove(struct store *store, const char *key)
{
    return store_about(webdav_remove(counted(store, STORE_DELETE), key), "delete", key);
}

static struct error *dav_mkdir(struct store *store, const char *key)
{
    return store_about(webdav_mkdir(counted(store, STORE_OTHER_REQUEST), key), "make directory",
                       key);
}

static struct error *dav_rmdir(struct store *store, const char *key)
{
    return store_about(webdav_rmdir(counted(store, STORE_DELETE), key), "delete", key);
}

static struct error *dav_rename(struct store *store, const char *from, const char *to)
{
    return error_wrap(webdav_move(counted(store, STORE_MOVE), from, to), "rename %s to %s", from,
                      to);
}

static void dav_close(struct store *store)
{
    struct webdav_store *dav = webdav_of(store);
    link_pool_free(dav->links);
    remote_clear(&dav->address);
    g_free(dav);
}

static const struct store_ops webdav_ops = {
    .connect = dav_connect,
    .stat = dav_stat,
    .list = dav_list,
    .get = dav_get,
    .put = dav_put,
    .remove = dav_remove,
    .close = dav_close,
    .mkdir = dav_mkdir,
    .rmdir = dav_rmdir,
    .rename = dav_rename,
    .append = dav_append,
};

struct error *webdav_store_open(const struct store_config *config, struct store **store)
{
    static const struct remote_scheme schemes[] = {
        {"webdav", "http", 80, "webdavs"}, {"webdavs", "https", 443, NULL}, {0}};
    AUTO_REMOTE address;
    TRY(remote_parse(config->url, schemes, &address));
    TRY(remote_check_tls_off(&address, config->tls_off));
    TRY(remote_find_password(&address, config->password_file));
    struct webdav_store *dav = g_new0(struct webdav_store, 1);
    dav->store.ops = &webdav_ops;
    dav->store.name = g_strdup(address.name);
    dav->store.capabilities = STORE_DIRECTORIES;
    /* A proxy on the way only passes the encrypted bytes on. */
    if (remote_is_encrypted(&address))
        dav->store.capabilities |= STORE_SECURE_CHANNEL;
    dav->links = link_pool_new(&dav->store, config, sizeof(struct link));
    dav->may_log_in = remote_is_encrypted(&address) || !address.user || config->tls_off;
    dav->largest_body = INT64_MAX;
    dav->address = address;
    address = (struct remote){0};
    *store = &dav->store;
    return NULL;
}
