/* An SFTP server as a store, reached through the user's ssh. */
#include <errno.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/pool.h"
#include "store/sftp/operations.h"

#define DEFAULT_CALLS 32

static struct error *sftp_connect(struct store *store)
{
    store->requests[STORE_OTHER_REQUEST]++;
    AUTO_SFTP_CALL call;
    TRY(error_wrap(sftp_call_begin(&call, store, ""), "%s", store->name));
    if (call.found.type == STORE_DIRECTORY)
        return NULL;
    return error_new(ERROR_NOT_FOUND,
                     "%s: there is no directory %s%s: create it or correct the path", store->name,
                     call.path, *call.path == '/' ? "" : " in the login directory");
}

static struct error *require_something(const struct sftp_call *call)
{
    return call->found.type == STORE_NOTHING ? sftp_require(call, STORE_FILE) : NULL;
}

static struct error *sftp_stat(struct store *store, const char *key, struct store_item *item)
{
    store->requests[STORE_STAT]++;
    AUTO_SFTP_CALL call;
    TRY(sftp_about(sftp_call_begin(&call, store, key) ?: require_something(&call), "look at", key));
    *item = call.found;
    return NULL;
}

static struct error *await_change(struct sftp_call *call, const char *key)
{
    struct error *error = sftp_await(call, SFTP_STATUS);
    unflushed_note_parent(call->sftp->store.unflushed, key);
    return error;
}

static struct error *sftp_remove(struct store *store, const char *key)
{
    store->requests[STORE_DELETE]++;
    AUTO_SFTP_CALL call;
    TRY(sftp_about(sftp_call_begin(&call, store, key) ?: require_something(&call), "delete", key));
    if (call.found.type == STORE_DIRECTORY)
        return error_system(EISDIR, "delete %s", key);
    sftp_ask(&call, SFTP_REMOVE, "s", call.path);
    return sftp_about(await_change(&call, key), "delete", key);
}

static struct error *as_conflict(struct error *error, enum error_code code)
{
    return error_reword(error_recode(error, code), "%s (%s)", error->message,
                        code == ERROR_NOT_EMPTY ? "it is not empty" : "the name is taken");
}

/* Version 3 has no status for a name that is taken, so a refusal is followed by a look. */
static struct error *explain_refusal(struct sftp_call *call, const char *key, struct error *error)
{
    if (!error_is(error, ERROR_UNEXPLAINED))
        return error;
    struct store_item found;
    struct error *unknown = sftp_look(call, key, &found);
    if (unknown)
        return error_first(unknown, error);
    return found.type == STORE_NOTHING ? sftp_explain_by_disk(call, error)
                                       : as_conflict(error, ERROR_CONFLICT);
}

static struct error *make_directory(struct store *store, const char *key, unsigned mode)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, key));
    if (call.found.type != STORE_NOTHING)
        return error_plain(ERROR_CONFLICT);
    /* Some servers apply no umask to a mode that they are given. */
    if (mode == 0777)
        sftp_ask(&call, SFTP_MKDIR, "s4", call.path, 0);
    else
        sftp_ask(&call, SFTP_MKDIR, "s44", call.path, SFTP_HAS_MODE, mode);
    return explain_refusal(&call, key, await_change(&call, key));
}

static struct error *sftp_mkdir_with_mode(struct store *store, const char *key, unsigned mode)
{
    store->requests[STORE_OTHER_REQUEST]++;
    return sftp_about(make_directory(store, key, mode), "make directory", key);
}

static struct error *sftp_mkdir(struct store *store, const char *key)
{
    return sftp_mkdir_with_mode(store, key, store_directory_mode(key));
}

static struct error *remove_directory(struct store *store, const char *key)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, key) ?: sftp_require(&call, STORE_DIRECTORY));
    sftp_ask(&call, SFTP_RMDIR, "s", call.path);
    AUTO_ERROR *refusal = await_change(&call, key);
    if (!error_is(refusal, ERROR_UNEXPLAINED))
        return g_steal_pointer(&refusal);
    g_autoptr(GPtrArray) entries = NULL;
    TRY(store_list(store, key, &entries));
    return entries->len ? as_conflict(g_steal_pointer(&refusal), ERROR_NOT_EMPTY)
                        : g_steal_pointer(&refusal);
}

static struct error *sftp_rmdir(struct store *store, const char *key)
{
    store->requests[STORE_DELETE]++;
    return sftp_about(remove_directory(store, key), "delete", key);
}

static struct error *send_rename(struct sftp_call *call, const char *target, bool replacing)
{
    if (call->features->posix_rename) {
        sftp_ask(call, SFTP_EXTENDED, "sss", SFTP_POSIX_RENAME, call->path, target);
        struct error *error = sftp_await(call, SFTP_STATUS);
        /* Older servers offer the extension even where their configuration forbids it. */
        if (!error_is(error, ERROR_DENIED) && !error_is(error, ERROR_UNSUPPORTED))
            return error;
        error_free(error);
    }
    /* Some servers would replace the target in two steps. */
    if (replacing && !call->features->posix_rename)
        return error_plain(ERROR_CONFLICT);
    sftp_ask(call, SFTP_RENAME, "ss", call->path, target);
    return sftp_await(call, SFTP_STATUS);
}

/* The protocol's own rename refuses a name that is taken. */
static struct error *send_rename_new(struct sftp_call *call, const char *target)
{
    sftp_ask(call, SFTP_RENAME, "ss", call->path, target);
    struct error *error = sftp_await(call, SFTP_STATUS);
    if (!error_is(error, ERROR_DENIED) && !error_is(error, ERROR_UNSUPPORTED))
        return error;
    error_free(error);
    return send_rename(call, target, false);
}

static struct error *rename_to(struct sftp_call *call, const char *from, const char *to, bool over)
{
    struct store_item old;
    enum store_type type = call->found.type;
    TRY(sftp_look(call, to, &old));
    if (old.type != STORE_NOTHING &&
        (!over || (old.type == STORE_DIRECTORY) != (type == STORE_DIRECTORY)))
        return error_plain(ERROR_CONFLICT);
    g_autofree char *target = sftp_path(&call->sftp->address, to);
    unflushed_begin_rename(call->sftp->store.unflushed, type);
    struct error *error =
        over ? send_rename(call, target, old.type != STORE_NOTHING) : send_rename_new(call, target);
    unflushed_end_rename(call->sftp->store.unflushed, type, from, to);
    return explain_refusal(call, to, error);
}

static struct error *rename_key(struct store *store, const char *from, const char *to, bool over)
{
    store->requests[STORE_MOVE]++;
    AUTO_SFTP_CALL call;
    TRY(sftp_about(sftp_call_begin(&call, store, from) ?: require_something(&call), "rename",
                   from));
    return sftp_about(rename_to(&call, from, to, over), "rename to", to);
}

static struct error *sftp_rename(struct store *store, const char *from, const char *to)
{
    return rename_key(store, from, to, true);
}

static struct error *sftp_rename_new(struct store *store, const char *from, const char *to)
{
    return rename_key(store, from, to, false);
}

/* A server without the extension answers that it lacks it. */
static struct error *sftp_link(struct store *store, const char *from, const char *to)
{
    store->requests[STORE_OTHER_REQUEST]++;
    AUTO_SFTP_CALL call;
    TRY(sftp_about(sftp_call_begin(&call, store, from) ?: sftp_require(&call, STORE_FILE), "link",
                   from));
    TRY(sftp_about(sftp_look(&call, to, &(struct store_item){0}), "link to", to));
    g_autofree char *target = sftp_path(&call.sftp->address, to);
    sftp_ask(&call, SFTP_EXTENDED, "sss", "hardlink@openssh.com", call.path, target);
    return sftp_about(await_change(&call, to), "link", from);
}

/* The server would follow a symbolic link. */
static struct error *begin_setting(struct sftp_call *call, struct store *store, const char *key)
{
    store->requests[STORE_OTHER_REQUEST]++;
    TRY(sftp_call_begin(call, store, key));
    return call->found.type == STORE_DIRECTORY ? NULL : sftp_require(call, STORE_FILE);
}

static struct error *await_setting(struct sftp_call *call, const char *what, const char *key)
{
    struct error *error = sftp_await(call, SFTP_STATUS);
    unflushed_note(call->sftp->store.unflushed, key);
    return sftp_about(error, what, key);
}

static struct error *sftp_set_time(struct store *store, const char *key, int64_t mtime)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_about(begin_setting(&call, store, key), "set the time of", key));
    sftp_ask(&call, SFTP_SETSTAT, "s444", call.path, SFTP_HAS_TIMES, sftp_seconds(clock_wall()),
             sftp_seconds(mtime));
    return await_setting(&call, "set the time of", key);
}

/* The protocol knows no ACLs. */
static struct error *sftp_set_mode(struct store *store, const char *key, unsigned mode,
                                   G_GNUC_UNUSED const char *acl_of)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_about(begin_setting(&call, store, key), "set the mode of", key));
    sftp_ask(&call, SFTP_SETSTAT, "s44", call.path, SFTP_HAS_MODE,
             mode | (call.found.is_setgid ? S_ISGID : 0));
    return await_setting(&call, "set the mode of", key);
}

static struct error *sftp_set_owner(struct store *store, const char *key, uint32_t uid,
                                    uint32_t gid)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_about(begin_setting(&call, store, key), "set the owner of", key));
    sftp_ask(&call, SFTP_SETSTAT, "s444", call.path, SFTP_HAS_OWNER, uid, gid);
    return await_setting(&call, "set the owner of", key);
}

static void sftp_close(struct store *store)
{
    struct sftp_store *sftp = sftp_of(store);
    store->cancelled = true; /* a helper may still wait for statvfs */
    pool_free(sftp->helpers);
    sftp_pool_free(sftp->pool);
    g_free(sftp->space_cache);
    unflushed_free(sftp->store.unflushed);
    sftp_address_clear(&sftp->address);
    g_free(sftp);
}

static const struct store_ops sftp_ops = {
    .connect = sftp_connect,
    .stat = sftp_stat,
    .list = sftp_list,
    .get = sftp_get,
    .put = sftp_put,
    .remove = sftp_remove,
    .close = sftp_close,
    .mkdir = sftp_mkdir,
    .rmdir = sftp_rmdir,
    .rename = sftp_rename,
    .rename_new = sftp_rename_new,
    .link = sftp_link,
    .append = sftp_append,
    .set_time = sftp_set_time,
    .mkdir_with_mode = sftp_mkdir_with_mode,
    .set_mode = sftp_set_mode,
    .set_owner = sftp_set_owner,
    .flush = sftp_flush,
    .space = sftp_space,
};

struct error *sftp_store_open(const struct store_config *config, struct store **store)
{
    __attribute__((cleanup(sftp_address_clear))) struct sftp_address address;
    TRY(sftp_address_parse(config, &address));
    struct sftp_store *sftp = g_new0(struct sftp_store, 1);
    sftp->store.ops = &sftp_ops;
    sftp->store.name = g_strdup(address.name);
    sftp->store.capabilities = STORE_DIRECTORIES | STORE_SETS_TIME | STORE_HOLDS_ANY_BYTES |
                               STORE_SECURE_CHANNEL | STORE_SETS_MODES | STORE_MIRRORS_MODES;
    sftp->store.connections = config->connections ?: DEFAULT_CALLS;
    sftp->address = address;
    address = (struct sftp_address){0};
    sftp->pool = sftp_pool_new(sftp->address.command, &sftp->store, config->stall_timeout);
    sftp->helpers = pool_new(sftp->store.connections);
    sftp->store.unflushed = unflushed_new();
    sftp->space_cache = sftp_space_cache_new();
    *store = &sftp->store;
    return NULL;
}
