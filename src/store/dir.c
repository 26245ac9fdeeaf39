/* A directory as a store. No symbolic link in it is ever followed. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/lease.h"
#include "base/path.h"
#include "base/scope.h"
#include "store/back_end.h"
#include "store/dir_acl.h"
#include "store/unflushed.h"

#define CHUNK (256 * KIB)
#define OPEN_FLAGS (O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)

struct dir_store {
    struct store store;
    struct pool *helpers;
};

static struct error *failure(const char *action, const char *key)
{
    /* Both mean that a file or a link stands where the path needs a directory. */
    int errnum = errno == ENOTDIR || errno == ELOOP ? ENOENT : errno;
    return error_system(errnum, "%s %s", action, key);
}

/* The root is opened anew each time: a disk may have been mounted there since. */
static int open_directory(const struct store *store, const char *key, int access)
{
    g_auto(GStrv) names = g_strsplit(key, "/", -1);
    int fd = open(store->name, (*names ? O_PATH : access) | O_DIRECTORY | O_CLOEXEC);
    for (char **name = names; fd >= 0 && *name; name++) {
        AUTO_CLOSE int parent = fd;
        fd = openat(parent, *name, (name[1] ? O_PATH : access) | O_DIRECTORY | OPEN_FLAGS);
    }
    return fd;
}

/* Within what open_parent gives. */
static const char *name_of(const char *key)
{
    return *key ? path_name(key) : ".";
}

static int open_parent(struct store *store, const char *key, enum store_request kind)
{
    store->requests[kind]++;
    if (store->cancelled || (*key && !path_is_safe(key))) {
        errno = store->cancelled ? EINTR : EINVAL;
        return -1;
    }
    g_autofree char *parent = path_parent(key);
    return open_directory(store, parent, O_PATH);
}

static int open_file(struct store *store, const char *key, int flags, enum store_request kind)
{
    AUTO_CLOSE int parent = open_parent(store, key, kind);
    return parent < 0 ? -1 : openat(parent, path_name(key), flags | OPEN_FLAGS, 0666);
}

static struct store_item describe(const struct stat *status)
{
    struct store_item item = {.type = STORE_OTHER,
                              .mtime = clock_from_timespec(status->st_mtim),
                              .has_mode = true,
                              .has_owner = true,
                              .mode = status->st_mode & (S_ISDIR(status->st_mode) ? 01777 : 0777),
                              .uid = status->st_uid,
                              .gid = status->st_gid};
    if (S_ISDIR(status->st_mode))
        item.type = STORE_DIRECTORY;
    if (S_ISREG(status->st_mode)) {
        item.type = STORE_FILE;
        item.size = status->st_size;
        snprintf(item.stamp.text, sizeof item.stamp.text, "%" PRId64, item.mtime);
    }
    return item;
}

static bool may_be_planted(int parent, const struct stat *status)
{
    struct stat directory;
    return geteuid() == 0 && (fstat(parent, &directory) || (directory.st_mode & 022) ||
                              (directory.st_uid != 0 && directory.st_uid != status->st_uid));
}

static int describe_at(int parent, const char *name, struct store_item *item)
{
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW))
        return -1;
    *item = describe(&status);
    item->has_acl = dir_acl_matters(parent, name, item->mode);
    item->may_be_planted = may_be_planted(parent, &status);
    return 0;
}

static struct error *dir_connect(struct store *store)
{
    AUTO_CLOSE int root = open_directory(store, "", O_RDONLY);
    if (root < 0 && errno == ENOENT)
        return error_new(ERROR_NOT_FOUND,
                         "the directory %s does not exist: create it or correct the path",
                         store->name);
    return root < 0 ? error_system(errno, "open %s", store->name) : NULL;
}

static struct error *dir_stat(struct store *store, const char *key, struct store_item *item)
{
    AUTO_CLOSE int parent = open_parent(store, key, STORE_STAT);
    return parent < 0 || describe_at(parent, name_of(key), item) ? failure("look at", key) : NULL;
}

static struct error *read_entries(DIR *directory, const char *key, GPtrArray *entries)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry)
            return errno ? failure("list", key) : NULL;
        struct store_item item;
        if (describe_at(dirfd(directory), entry->d_name, &item) == 0)
            TRY(store_listing_add(entries, entry->d_name, &item));
        else if (errno != ENOENT)
            return failure("list", key);
    }
}

static struct error *dir_list(struct store *store, const char *key, GPtrArray *entries)
{
    int fd = *key ? open_file(store, key, O_RDONLY | O_DIRECTORY, STORE_LIST)
                  : open_directory(store, key, O_RDONLY);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return failure("list", key);
    struct error *error = read_entries(directory, key, entries);
    closedir(directory);
    return error;
}

static struct error *dir_get(struct store *store, const char *key, int64_t offset, int64_t size,
                             const struct store_sink *sink, struct store_item *seen)
{
    AUTO_CLOSE int fd = open_file(store, key, O_RDONLY, STORE_GET);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return failure("read", key);
    if (!S_ISREG(status.st_mode))
        return error_new(ERROR_ABSENT, "read %s: not a regular file", key);
    if (seen)
        *seen = describe(&status);
    int64_t end = size < 0 ? status.st_size : MIN(offset + size, status.st_size);
    g_autofree char *buffer = g_malloc(CLAMP(end - offset, 1, CHUNK));
    for (; offset < end; offset += CHUNK) {
        size_t length = MIN(CHUNK, end - offset);
        TRY(error_wrap(io_read_at(fd, buffer, length, offset), "%s", key));
        TRY(sink->write(sink->context, buffer, length));
    }
    return NULL;
}

static bool all_zero(const char *data, size_t size)
{
    return data[0] == 0 && memcmp(data, data + 1, size - 1) == 0;
}

/* Leaves holes where the source has runs of zeros. */
static struct error *copy_in(struct store *store, int fd, const char *key,
                             const struct store_source *source, int64_t start)
{
    g_autofree char *buffer = g_malloc(CLAMP(source->size, 1, CHUNK));
    for (int64_t offset = 0; offset < source->size; offset += CHUNK) {
        size_t length = MIN(CHUNK, source->size - offset);
        if (store->cancelled)
            return error_system(EINTR, "write %s", key);
        TRY(source->read(source->context, buffer, length, offset));
        if (offset + CHUNK >= source->size || !all_zero(buffer, length))
            TRY(error_wrap(io_write_at(fd, buffer, length, start + offset), "%s", key));
    }
    return NULL;
}

/* syncfs would be one call for everything, but it does nothing on many shares. */
static int flush_descriptor(int fd)
{
    if (fsync(fd) == 0)
        return 0;
    return errno == EINVAL || errno == ENOTSUP || errno == ENOSYS ? syncfs(fd) : -1;
}

/* Only the first fsync tells of a failed write, so it is made here, where the caller can still send
 * the bytes again. */
static struct error *write_file(struct store *store, const char *key, int flags,
                                const struct store_source *source, struct store_item *stored)
{
    TRY(lease_begin_call());
    AUTO_CLOSE int fd = open_file(store, key, O_WRONLY | O_CREAT | flags, STORE_PUT);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return failure("write", key);
    TRY(copy_in(store, fd, key, source, status.st_size));
    /* Some network filesystems refuse to set times, which is no reason to fail. */
    if (source->mtime)
        futimens(fd,
                 (struct timespec[]){{.tv_nsec = UTIME_OMIT}, clock_to_timespec(source->mtime)});
    /* Network filesystems report a failed write only at a close. */
    if (flush_descriptor(fd) || close(dup(fd)) || fstat(fd, &status))
        return failure("write", key);
    unflushed_note_parent(store->unflushed, key);
    if (stored)
        *stored = describe(&status);
    return NULL;
}

static struct error *dir_put(struct store *store, const char *key,
                             const struct store_source *source,
                             G_GNUC_UNUSED const struct store_item *expect,
                             struct store_item *stored)
{
    return write_file(store, key, O_TRUNC, source, stored);
}

static struct error *dir_append(struct store *store, const char *key,
                                const struct store_source *source, struct store_item *stored)
{
    return write_file(store, key, 0, source, stored);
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
    AUTO_CLOSE int parent = open_parent(store, key, STORE_DELETE);
    bool failed = parent < 0 || unlinkat(parent, path_name(key), flags);
    return changed_name(store, key, failed ? failure("delete", key) : NULL);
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
        return failure("make directory", store->name);
    AUTO_CLOSE int parent = open(above, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return parent >= 0 && flush_descriptor(parent) ? failure("flush", above) : NULL;
}

static struct error *dir_mkdir_with_mode(struct store *store, const char *key, unsigned mode)
{
    TRY(lease_begin_call());
    if (!*key)
        return make_root(store);
    AUTO_CLOSE int parent = open_parent(store, key, STORE_OTHER_REQUEST);
    bool failed = parent < 0 || mkdirat(parent, path_name(key), mode);
    struct error *error = failed ? failure("make directory", key) : NULL;
    if (!failed)
        unflushed_note(store->unflushed, key);
    return changed_name(store, key, error);
}

static struct error *dir_mkdir(struct store *store, const char *key)
{
    return dir_mkdir_with_mode(store, key, store_directory_mode(key));
}

/* Network filesystems lack the flag, and there only a look is left. */
static int rename_unless_taken(int source, const char *from, int target, const char *to)
{
    int result = renameat2(source, from, target, to, RENAME_NOREPLACE);
    if (result == 0 || (errno != EINVAL && errno != ENOSYS))
        return result;
    if (fstatat(target, to, &(struct stat){0}, AT_SYMLINK_NOFOLLOW))
        return renameat(source, from, target, to);
    errno = EEXIST;
    return -1;
}

static struct error *rename_between(int source, const char *from, int target, const char *to,
                                    bool over)
{
    if ((over ? renameat : rename_unless_taken)(source, path_name(from), target, path_name(to)) ==
        0)
        return NULL;
    if (errno == EISDIR || errno == ENOTDIR)
        errno = EEXIST;
    return failure("rename to", to);
}

static struct error *rename_key(struct store *store, const char *from, const char *to, bool over)
{
    struct stat status;
    AUTO_CLOSE int source = open_parent(store, from, STORE_MOVE);
    if (source < 0 || fstatat(source, path_name(from), &status, AT_SYMLINK_NOFOLLOW))
        return failure("rename", from);
    AUTO_CLOSE int target = open_parent(store, to, STORE_MOVE);
    store->requests[STORE_MOVE]--; /* two parents, one request */
    if (target < 0)
        return failure("rename to", to);
    enum store_type type = describe(&status).type;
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
    AUTO_CLOSE int source = open_parent(store, from, STORE_OTHER_REQUEST);
    if (source < 0)
        return failure("link", from);
    AUTO_CLOSE int target = open_parent(store, to, STORE_OTHER_REQUEST);
    store->requests[STORE_OTHER_REQUEST]--; /* two parents, one request */
    bool failed = target < 0 || linkat(source, path_name(from), target, path_name(to), 0);
    return changed_name(store, to, failed ? failure("link", from) : NULL);
}

/* Whoever can write to the directory may have linked any file of this disk into it. */
static int look_before_change(int parent, const char *key, struct stat *status)
{
    if (parent < 0 || fstatat(parent, name_of(key), status, AT_SYMLINK_NOFOLLOW))
        return -1;
    errno = EMLINK;
    return !S_ISDIR(status->st_mode) && status->st_nlink > 1 && may_be_planted(parent, status) ? -1
                                                                                               : 0;
}

static struct error *dir_set_time(struct store *store, const char *key, int64_t mtime)
{
    TRY(lease_begin_call());
    AUTO_CLOSE int parent = open_parent(store, key, STORE_OTHER_REQUEST);
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, clock_to_timespec(mtime)};
    if (look_before_change(parent, key, &(struct stat){0}) ||
        utimensat(parent, path_name(key), times, AT_SYMLINK_NOFOLLOW))
        return failure("set the time of", key);
    unflushed_note(store->unflushed, key);
    return NULL;
}

static int adjust_acl(struct store *store, int parent, const char *key, unsigned mode,
                      const char *acl_of)
{
    if (!acl_of)
        return dir_acl_confine(parent, name_of(key), mode);
    if (g_str_equal(acl_of, key))
        return 0;
    AUTO_CLOSE int other = open_parent(store, acl_of, STORE_STAT);
    return other < 0 ? -1 : dir_acl_copy(other, name_of(acl_of), parent, name_of(key));
}

static struct error *dir_set_mode(struct store *store, const char *key, unsigned mode,
                                  const char *acl_of)
{
    TRY(lease_begin_call());
    AUTO_CLOSE int parent = open_parent(store, key, STORE_OTHER_REQUEST);
    struct stat status;
    if (look_before_change(parent, key, &status))
        return failure("set the mode of", key);
    mode |= S_ISDIR(status.st_mode) ? status.st_mode & S_ISGID : 0;
    if (adjust_acl(store, parent, key, mode, acl_of) ||
        fchmodat(parent, name_of(key), mode, AT_SYMLINK_NOFOLLOW))
        return failure("set the mode of", key);
    unflushed_note(store->unflushed, key);
    return NULL;
}

static struct error *dir_set_owner(struct store *store, const char *key, uint32_t uid, uint32_t gid)
{
    TRY(lease_begin_call());
    AUTO_CLOSE int parent = open_parent(store, key, STORE_OTHER_REQUEST);
    AUTO_CLOSE int fd = parent < 0 ? -1 : openat(parent, name_of(key), O_PATH | OPEN_FLAGS);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return failure("set the owner of", key);
    /* Its other names may be a backup's, or lead to a file that is not the store's at all. */
    if (!S_ISDIR(status.st_mode) && status.st_nlink > 1)
        return error_new(ERROR_HAS_OTHER_NAMES, "set the owner of %s: it has other names", key);
    if (fchownat(fd, "", uid, gid, AT_EMPTY_PATH))
        return failure("set the owner of", key);
    unflushed_note(store->unflushed, key);
    return NULL;
}

static int open_to_flush(const struct store *store, const char *key)
{
    g_autofree char *above = path_parent(key);
    AUTO_CLOSE int parent = open_directory(store, above, O_PATH);
    return parent < 0 ? -1 : openat(parent, name_of(key), O_RDONLY | OPEN_FLAGS);
}

static struct error *flush_key(struct store *store, const char *key)
{
    const char *shown = *key ? key : store->name;
    AUTO_CLOSE int fd = open_to_flush(store, key);
    /* What may not be opened can only be flushed with its whole filesystem. */
    if (fd < 0 && errno == EACCES) {
        AUTO_CLOSE int root = open_directory(store, "", O_RDONLY);
        return root < 0 || syncfs(root) ? failure("flush", shown) : NULL;
    }
    if (fd < 0)
        return error_ignore(failure("flush", shown), ERROR_ABSENT);
    if (flush_descriptor(fd) == 0)
        return NULL;
    bool io_error = errno == EIO;
    struct error *error = failure("flush", shown);
    struct stat status;
    /* A directory that met an outage or a full disk has lost nothing by it. */
    bool lost = io_error || (fstat(fd, &status) == 0 && S_ISREG(status.st_mode));
    return lost ? unflushed_give_up(store->unflushed, error) : error;
}

static struct error *dir_flush(struct store *store)
{
    /* Without the root, every name would look deleted, and so in no need of a flush. */
    AUTO_CLOSE int root = open_directory(store, "", O_PATH);
    if (root < 0)
        return failure("flush", store->name);
    return unflushed_flush(store, ((struct dir_store *)store)->helpers, flush_key);
}

static struct error *dir_space(struct store *store, int64_t *total, int64_t *available)
{
    struct statvfs disk;
    if (statvfs(store->name, &disk))
        return failure("measure", store->name);
    *total = (int64_t)(disk.f_blocks * disk.f_frsize);
    *available = (int64_t)(disk.f_bavail * disk.f_frsize);
    return NULL;
}

static void dir_close(struct store *store)
{
    pool_free(((struct dir_store *)store)->helpers);
    unflushed_free(store->unflushed);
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
    struct dir_store *dir = g_new0(struct dir_store, 1);
    *store = &dir->store;
    (*store)->ops = &dir_ops;
    (*store)->name = g_canonicalize_filename(config->url, NULL);
    (*store)->capabilities = STORE_DIRECTORIES | STORE_SETS_TIME | STORE_HOLDS_ANY_BYTES |
                             STORE_SECURE_CHANNEL | STORE_SETS_MODES | STORE_MIRRORS_MODES |
                             STORE_LOCAL_OWNERS;
    (*store)->connections = config->connections ? config->connections : 8;
    (*store)->unflushed = unflushed_new();
    dir->helpers = pool_new((*store)->connections);
    return NULL;
}
