/* A WebDAV server as a store. */
#include "store/webdav/operations.h"

static struct error *webdav_connect(struct store *store)
{
    struct store_item root;
    AUTO_ERROR *error = webdav_stat(store, "", &root);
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

static void webdav_close(struct store *store)
{
    struct webdav_store *dav = webdav_of(store);
    link_pool_free(dav->links);
    guarded_free(dav->guarded);
    address_clear(&dav->address);
    g_free(dav);
}

static void webdav_tell_quirks(struct store *store, GPtrArray *quirks)
{
    store_add_quirk(quirks,
                    webdav_has_habit(store, WEBDAV_PUT_MAKES_PARENTS | WEBDAV_MOVE_MAKES_PARENTS),
                    "it makes missing parents");
    store_add_quirk(quirks, webdav_has_habit(store, WEBDAV_MOVES_INTO),
                    "it moves a file into a directory of the target's name");
    store_add_quirk(quirks, webdav_has_habit(store, WEBDAV_MKCOL_REPEATS),
                    "it claims to make a directory that exists");
}

static const struct store_ops webdav_ops = {
    .connect = webdav_connect,
    .tell_quirks = webdav_tell_quirks,
    .stat = webdav_stat,
    .list = webdav_list,
    .get = webdav_get,
    .put = webdav_put,
    .remove = webdav_remove,
    .close = webdav_close,
    .mkdir = webdav_mkdir,
    .rmdir = webdav_rmdir,
    .rename = webdav_rename,
    .append = webdav_append,
    .trial = webdav_trial,
};

struct error *webdav_store_open(const struct store_config *config, struct store **store)
{
    *store = store_new(sizeof(struct webdav_store), &webdav_ops,
                       STORE_DIRECTORIES | STORE_PUTS_WHOLE, config);
    struct webdav_store *dav = webdav_of(*store);
    dav->links = link_pool_new(*store, config, sizeof(struct link));
    dav->guarded = guarded_new();
    TRY(address_with_password(config, &dav->address));
    dav->store.name = g_strdup(dav->address.name);
    if (dav->address.user)
        dav->store.logins = logins_new(*store, LOGIN_PER_REQUEST, &dav->address,
                                       login_secret_new(config, &dav->address, NULL));
    /* A proxy on the way only passes the encrypted bytes on. */
    if (address_is_encrypted(&dav->address))
        dav->store.capabilities |= STORE_SECURE_CHANNEL;
    dav->may_log_in = address_is_encrypted(&dav->address) || !dav->address.user || config->tls_off;
    dav->largest_body = INT64_MAX;
    return NULL;
}
