/* A directory as a store: its listings, its names and its flushes. */
#include <dirent.h>
#include <stdio.h>
#include <sys/statvfs.h>

#include "base/io.h"
#include "base/lease.h"
#include "base/path.h"
#include "base/scope.h"
#include "store/dir/operations.h"
#include "store/listing.h"

static struct error *dir_connect(struct store *store)
{
    AUTO_CLOSE int root = dir_open_directory(store, "", O_RDONLY);
    if (root < 0 && errno == ENOENT)
        return error_new(ERROR_NOT_FOUND,
                         "the directory %s does not exist: create it or correct the path",
                         store->name);
    return root < 0 ? error_system(errno, "open %s", store->name) : NULL;
}

static struct error *dir_stat(struct store *store, const char *key, struct store_item *item)
{
    AUTO_CLOSE int parent = dir_open_parent(store, key, STORE_STAT);
    if (parent < 0 || dir_describe_at(parent, dir_name_of(key), item))
        return dir_failure("look at", key);
    item->is_closed =
        item->type == STORE_DIRECTORY && faccessat(parent, dir_name_of(key), W_OK, AT_EACCESS) != 0;
    return NULL;
}

static struct error *read_entries(DIR *directory, const char *key, struct store_listing *entries)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry)
            return errno ? dir_failure("list", key) : NULL;
        struct store_item item;
        if (dir_describe_at(dirfd(directory), entry->d_name, &item) == 0)
            TRY(store_listing_add(entries, entry->d_name, &item));
        else if (errno != ENOENT)
            return dir_failure("list", key);
    }
}

static struct error *dir_list(struct store *store, const char *key, struct store_listing *entries)
{
    int fd = *key ? dir_open_file(store, key, O_RDONLY | O_DIRECTORY, STORE_LIST)
                  : dir_open_directory(store, key, O_RDONLY);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return dir_failure("list", key);
    struct error *error = read_entries(directory, key, entries);
    closedir(directory);
    return error;
}

/* Also after a failure: on a share, the change may have been made all the same. */
static struct error *changed_name(struct store *store, const char *key, struct error *outcome)
{
    unflushed_note_parent(store->unflushed, key);
    return outcome;
}

static struct error *unlink_key(struct store *store, const char *key, int flags)
{
    TRY(lease_begin_call());
    AUTO_CLOSE int parent = dir_open_parent(store, key, STORE_DELETE);
    bool failed = parent < 0 || unlinkat(parent, path_name(key), flags);
    return changed_name(store, key, failed ? dir_failure("delete", key) : NULL);
}

static struct error *dir_remove(struct store *store, const char *key)
{
    return unlink_key(store, key, 0);
}

static struct error *dir_rmdir(struct store *store, const char *key)
{
    return unlink_key(store, key, AT_REMOVEDIR);
}

static struct error *make_root(const struct store *store)
{
    g_autofree char *above = g_path_get_dirname(store->name);
    if (mkdir(store->name, store_directory_mode("")))
        return dir_failure("make directory", store->name);
    AUTO_CLOSE int parent = open(above, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return parent >= 0 && dir_fsync(parent) ? dir_failure("flush", above) : NULL;
}

static struct error *dir_mkdir_with_mode(struct store *store, const char *key, unsigned mode)
{
    TRY(lease_begin_call());
    if (!*key)
        return make_root(store);
    AUTO_CLOSE int parent = dir_open_parent(store, key, STORE_OTHER_REQUEST);
    bool failed = parent < 0 || mkdirat(parent, path_name(key), mode);
    struct error *error = failed ? dir_failure("make directory", key) : NULL;
    if (!failed)
        unflushed_note(store->unflushed, key);
    return changed_name(store, key, error);
}

static struct error *dir_mkdir(struct store *store, const char *key)
{
    return dir_mkdir_with_mode(store, key, store_directory_mode(key));
}

static struct error *rename_between(int source, const char *from, int target, const char *to,
                                    bool over)
{
    /* Not by a link, which a crash could leave as a second name. */
    if ((over ? renameat(source, path_name(from), target, path_name(to))
              : io_rename_new(source, path_name(from), target, path_name(to), false)) == 0)
        return NULL;
    if (errno == EISDIR || errno == ENOTDIR)
        errno = EEXIST;
    return dir_failure("rename to", to);
}

static struct error *rename_key(struct store *store, const char *from, const char *to, bool over)
{
    struct stat status;
    AUTO_CLOSE int source = dir_open_parent(store, from, STORE_MOVE);
    if (source < 0 || fstatat(source, path_name(from), &status, AT_SYMLINK_NOFOLLOW))
        return dir_failure("rename", from);
    AUTO_CLOSE int target = dir_open_parent(store, to, STORE_MOVE);
    store->requests[STORE_MOVE]--; /* two parents, one request */
    if (target < 0)
        return dir_failure("rename to", to);
    enum store_type type = dir_describe(&status).type;
    unflushed_begin_rename(store->unflushed, type);
    struct error *error = lease_begin_call() ?: rename_between(source, from, target, to, over);
    unflushed_end_rename(store->unflushed, type, from, to);
    return error;
}

static struct error *dir_rename(struct store *store, const char *from, const char *to)
{
    return rename_key(store, from, to, true);
}

static struct error *dir_rename_new(struct store *store, const char *from, const char *to)
{
    return rename_key(store, from, to, false);
}

static struct error *dir_link(struct store *store, const char *from, const char *to)
{
    TRY(lease_begin_call());
    AUTO_CLOSE int source = dir_open_parent(store, from, STORE_OTHER_REQUEST);
    if (source < 0)
        return dir_failure("link", from);
    AUTO_CLOSE int target = dir_open_parent(store, to, STORE_OTHER_REQUEST);
    store->requests[STORE_OTHER_REQUEST]--; /* two parents, one request */
    bool failed = target < 0 || linkat(source, path_name(from), target, path_name(to), 0);
    return changed_name(store, to, failed ? dir_failure("link", from) : NULL);
}

static int open_to_flush(const struct store *store, const char *key)
{
    g_autofree char *above = path_parent(key);
    AUTO_CLOSE int parent = dir_open_directory(store, above, O_PATH);
    return parent < 0 ? -1 : openat(parent, dir_name_of(key), O_RDONLY | DIR_OPEN_FLAGS);
}

/* After a call that has set errno. A directory that met an outage or a full disk has lost nothing
 * by it. */
static struct error *flush_failure(struct store *store, int fd, const char *shown)
{
    bool io_error = errno == EIO;
    struct error *error = dir_failure("flush", shown);
    struct stat status;
    bool lost = io_error || (fstat(fd, &status) == 0 && S_ISREG(status.st_mode));
    return lost ? unflushed_give_up(store->unflushed, error) : error;
}

static struct error *flush_key(struct store *store, const char *key)
{
    const char *shown = *key ? key : store->name;
    AUTO_CLOSE int fd = open_to_flush(store, key);
    /* What may not be opened can only be flushed with its whole filesystem. */
    if (fd < 0 && errno == EACCES) {
        AUTO_CLOSE int root = dir_open_directory(store, "", O_RDONLY);
        if (root < 0)
            return dir_failure("flush", shown);
        return syncfs(root) ? flush_failure(store, root, shown) : NULL;
    }
    if (fd < 0)
        return error_ignore(dir_failure("flush", shown), ERROR_ABSENT);
    return dir_fsync(fd) ? flush_failure(store, fd, shown) : NULL;
}

static struct error *dir_flush(struct store *store)
{
    /* Without the root, every name would look deleted, and so in no need of a flush. */
    AUTO_CLOSE int root = dir_open_directory(store, "", O_PATH);
    if (root < 0)
        return dir_failure("flush", store->name);
    return unflushed_flush(store, flush_key);
}

static struct error *dir_space(struct store *store, int64_t *total, int64_t *available)
{
    struct statvfs disk;
    if (statvfs(store->name, &disk))
        return dir_failure("measure", store->name);
    *total = (int64_t)(disk.f_blocks * disk.f_frsize);
    *available = (int64_t)(disk.f_bavail * disk.f_frsize);
    return NULL;
}

static void dir_close(struct store *store)
{
    g_free(store);
}

static const struct store_ops dir_ops = {
    .connect = dir_connect,
    .stat = dir_stat,
    .list = dir_list,
    .get = dir_get,
    .put = dir_put,
    .remove = dir_remove,
    .close = dir_close,
    .mkdir = dir_mkdir,
    .rmdir = dir_rmdir,
    .rename = dir_rename,
    .rename_new = dir_rename_new,
    .link = dir_link,
    .append = dir_append,
    .set_time = dir_set_time,
    .mkdir_with_mode = dir_mkdir_with_mode,
    .set_mode = dir_set_mode,
    .set_owner = dir_set_owner,
    .flush = dir_flush,
    .space = dir_space,
};

struct error *dir_store_open(const struct store_config *config, struct store **store)
{
    if (!*config->url)
        return error_new(ERROR_USAGE, "the store's address is empty");
    *store = store_new(sizeof **store, &dir_ops,
                       STORE_DIRECTORIES | STORE_SETS_TIME | STORE_HOLDS_ANY_BYTES |
                           STORE_SECURE_CHANNEL | STORE_SETS_MODES | STORE_MIRRORS_MODES |
                           STORE_LOCAL_OWNERS | STORE_FLUSHES,
                       config);
    (*store)->name = g_canonicalize_filename(config->url, NULL);
    (*store)->unflushed = unflushed_new();
    return NULL;
}
