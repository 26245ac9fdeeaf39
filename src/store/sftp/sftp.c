/* An SFTP server as a store, reached through the user's ssh. */
#include <errno.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "store/logins.h"
#include "store/sftp/operations.h"
#include "store/sftp/ssh.h"

static struct error *sftp_connect(struct store *store)
{
    AUTO_SFTP_CALL call;
    TRY(error_wrap(sftp_call_begin(&call, store, STORE_OTHER_REQUEST, NULL, "", SFTP_ANYTHING),
                   "%s", store->name));
    if (call.found.type == STORE_DIRECTORY)
        return NULL;
    return error_new(ERROR_NOT_FOUND,
                     "%s: there is no directory %s%s: create it or correct the path", store->name,
                     call.path, *call.path == '/' ? "" : " in the login directory");
}

static struct error *sftp_stat(struct store *store, const char *key, struct store_item *item)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, STORE_STAT, "look at", key, SFTP_SOMETHING));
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
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, STORE_DELETE, "delete", key, SFTP_SOMETHING));
    if (call.found.type == STORE_DIRECTORY)
        return error_system(EISDIR, "delete %s", key);
    sftp_ask(&call, SFTP_REMOVE, "s", call.path);
    return sftp_about(&call, await_change(&call, key));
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

static struct error *sftp_mkdir_with_mode(struct store *store, const char *key, unsigned mode)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, STORE_OTHER_REQUEST, "make directory", key, SFTP_ANYTHING));
    if (call.found.type != STORE_NOTHING)
        return sftp_about(&call, error_plain(ERROR_CONFLICT));
    /* Some servers apply no umask to a mode that they are given. */
    if (mode == 0777)
        sftp_ask(&call, SFTP_MKDIR, "s4", call.path, 0);
    else
        sftp_ask(&call, SFTP_MKDIR, "s44", call.path, SFTP_HAS_MODE, mode);
    return sftp_about(&call, explain_refusal(&call, key, await_change(&call, key)));
}

static struct error *sftp_mkdir(struct store *store, const char *key)
{
    return sftp_mkdir_with_mode(store, key, store_directory_mode(key));
}

static struct error *sftp_rmdir(struct store *store, const char *key)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, STORE_DELETE, "delete", key, SFTP_DIRECTORY));
    sftp_ask(&call, SFTP_RMDIR, "s", call.path);
    AUTO_ERROR *refusal = await_change(&call, key);
    g_autoptr(GPtrArray) entries = NULL;
    if (error_is(refusal, ERROR_UNEXPLAINED))
        TRY(store_list(store, key, &entries));
    if (entries && entries->len)
        refusal = as_conflict(refusal, ERROR_NOT_EMPTY);
    return sftp_about(&call, g_steal_pointer(&refusal));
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

static struct error *rename_key(struct store *store, const char *from, const char *to, bool over)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, STORE_MOVE, "rename", from, SFTP_SOMETHING));
    call.action = "rename to";
    call.key = to;
    struct store_item old;
    enum store_type type = call.found.type;
    TRY(sftp_about(&call, sftp_look(&call, to, &old)));
    bool taken = old.type != STORE_NOTHING;
    /* rclone merges two directories, and deletes a file before it renames another over it. */
    over = over && !(taken && store_disproved(store, STORE_SPARES_FULL_DIRECTORY));
    if (taken && (!over || (old.type == STORE_DIRECTORY) != (type == STORE_DIRECTORY)))
        return sftp_about(&call, error_plain(ERROR_CONFLICT));
    g_autofree char *target = sftp_path(&call.sftp->address, to);
    unflushed_begin_rename(store->unflushed, type);
    struct error *error = over ? send_rename(&call, target, taken) : send_rename_new(&call, target);
    unflushed_end_rename(store->unflushed, type, from, to);
    return sftp_about(&call, explain_refusal(&call, to, error));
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
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, STORE_OTHER_REQUEST, "link", from, SFTP_FILE));
    TRY(sftp_about(&call, error_wrap(sftp_look(&call, to, &(struct store_item){0}), "to %s", to)));
    g_autofree char *target = sftp_path(&call.sftp->address, to);
    sftp_ask(&call, SFTP_EXTENDED, "sss", "hardlink@openssh.com", call.path, target);
    return sftp_about(&call, await_change(&call, to));
}

/* Sets one attribute: the mode, which is `first`, or a pair. The server would follow a link. */
static struct error *set_attribute(struct store *store, const char *action, const char *key,
                                   unsigned which, unsigned first, unsigned second)
{
    AUTO_SFTP_CALL call;
    TRY(sftp_call_begin(&call, store, STORE_OTHER_REQUEST, action, key,
                        SFTP_FILE | SFTP_DIRECTORY));
    if (which == SFTP_HAS_MODE)
        sftp_ask(&call, SFTP_SETSTAT, "s44", call.path, which,
                 first | (call.found.is_setgid ? S_ISGID : 0));
    else
        sftp_ask(&call, SFTP_SETSTAT, "s444", call.path, which, first, second);
    struct error *error = sftp_await(&call, SFTP_STATUS);
    unflushed_note(store->unflushed, key);
    return sftp_about(&call, error);
}

static struct error *sftp_set_time(struct store *store, const char *key, int64_t mtime)
{
    return set_attribute(store, "set the time of", key, SFTP_HAS_TIMES, sftp_seconds(clock_wall()),
                         sftp_seconds(mtime));
}

/* The protocol knows no ACLs. */
static struct error *sftp_set_mode(struct store *store, const char *key, unsigned mode,
                                   G_GNUC_UNUSED const char *acl_of)
{
    return set_attribute(store, "set the mode of", key, SFTP_HAS_MODE, mode, 0);
}

static struct error *sftp_set_owner(struct store *store, const char *key, uint32_t uid,
                                    uint32_t gid)
{
    return set_attribute(store, "set the owner of", key, SFTP_HAS_OWNER, uid, gid);
}

static void sftp_close(struct store *store)
{
    struct sftp_store *sftp = sftp_of(store);
    g_clear_pointer(&sftp->pool, sftp_pool_free);
    g_free(sftp->space_cache);
    address_clear(&sftp->address);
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
    struct sftp_store *sftp =
        store_new(sizeof *sftp, &sftp_ops,
                  STORE_DIRECTORIES | STORE_SETS_TIME | STORE_HOLDS_ANY_BYTES |
                      STORE_SECURE_CHANNEL | STORE_SETS_MODES | STORE_MIRRORS_MODES,
                  config);
    *store = &sftp->store;
    char **command = NULL;
    TRY(ssh_command_for(config, &sftp->address, &command));
    sftp->store.name = g_strdup(sftp->address.name);
    sftp->store.unflushed = unflushed_new();
    sftp->store.logins = logins_new(*store, LOGIN_PER_CONNECTION, &sftp->address,
                                    login_secret_new(config, &sftp->address, command));
    sftp->pool = sftp_pool_new(command, *store);
    sftp->space_cache = sftp_space_cache_new();
    return NULL;
}
