#include "store/dir/path.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/acl.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/scope.h"

struct error *dir_failure(const char *action, const char *key)
{
    /* Both mean that a file or a link stands where the path needs a directory. */
    int errnum = errno == ENOTDIR || errno == ELOOP ? ENOENT : errno;
    return error_system(errnum, "%s %s", action, key);
}

/* The root is opened anew each time: a disk may have been mounted there since. */
int dir_open_directory(const struct store *store, const char *key, int access)
{
    g_auto(GStrv) names = g_strsplit(key, "/", -1);
    int fd = open(store->name, (*names ? O_PATH : access) | O_DIRECTORY | O_CLOEXEC);
    for (char **name = names; fd >= 0 && *name; name++) {
        AUTO_CLOSE int parent = fd;
        fd = openat(parent, *name, (name[1] ? O_PATH : access) | O_DIRECTORY | DIR_OPEN_FLAGS);
    }
    return fd;
}

const char *dir_name_of(const char *key)
{
    return *key ? path_name(key) : ".";
}

int dir_open_parent(struct store *store, const char *key, enum store_request kind)
{
    store->requests[kind]++;
    if (store->cancelled || (*key && !path_is_safe(key))) {
        errno = store->cancelled ? EINTR : EINVAL;
        return -1;
    }
    g_autofree char *parent = path_parent(key);
    return dir_open_directory(store, parent, O_PATH);
}

int dir_open_file(struct store *store, const char *key, int flags, enum store_request kind)
{
    AUTO_CLOSE int parent = dir_open_parent(store, key, kind);
    return parent < 0 ? -1 : openat(parent, path_name(key), flags | DIR_OPEN_FLAGS, 0666);
}

struct store_item dir_describe(const struct stat *status)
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

bool dir_may_be_planted(int parent, const struct stat *status)
{
    struct stat directory;
    return geteuid() == 0 && (fstat(parent, &directory) || (directory.st_mode & 022) ||
                              (directory.st_uid != 0 && directory.st_uid != status->st_uid));
}

/* The calls for attributes have no form that takes a directory. */
char *dir_path_through(int parent, const char *name)
{
    return g_strdup_printf("/proc/self/fd/%d/%s", parent, name);
}

bool dir_acl_matters(int parent, const char *name, unsigned mode)
{
    if (!(mode >> 3 & ~mode & 7))
        return false;
    g_autofree char *path = dir_path_through(parent, name);
    return lgetxattr(path, XATTR_ACL_ACCESS, NULL, 0) > 0;
}

int dir_describe_at(int parent, const char *name, struct store_item *item)
{
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW))
        return -1;
    *item = dir_describe(&status);
    item->has_acl = dir_acl_matters(parent, name, item->mode);
    item->may_be_planted = dir_may_be_planted(parent, &status);
    return 0;
}

/* syncfs would be one call for everything, but it does nothing on many shares. */
int dir_fsync(int fd)
{
    if (fsync(fd) == 0)
        return 0;
    return errno == EINVAL || errno == ENOTSUP || errno == ENOSYS ? syncfs(fd) : -1;
}
