/* Sets times, modes and owners. A name may have an ACL of the store's own, as from a default ACL on
 * its root. The group's bits are then the most that any named user or group gets. */
#include <linux/limits.h>
#include <sys/xattr.h>

#include "base/acl.h"
#include "base/clock.h"
#include "base/lease.h"
#include "base/path.h"
#include "base/scope.h"
#include "store/dir/operations.h"

static bool says_none(void)
{
    return errno == ENODATA || errno == ENOTSUP;
}

/* Without the ACL its mask would be the group's rights, so the mask goes first. */
static int confine_acl(int parent, const char *name, unsigned mode)
{
    if (!dir_acl_matters(parent, name, mode))
        return 0;
    g_autofree char *path = dir_path_through(parent, name);
    return fchmodat(parent, name, mode & ~077U, AT_SYMLINK_NOFOLLOW)
               ?: lremovexattr(path, XATTR_ACL_ACCESS);
}

static int copy_acl(int from_parent, const char *from, int parent, const char *name)
{
    g_autofree char *source = dir_path_through(from_parent, from),
                    *target = dir_path_through(parent, name);
    g_autofree char *acl = g_malloc(XATTR_SIZE_MAX);
    ssize_t size = lgetxattr(source, XATTR_ACL_ACCESS, acl, XATTR_SIZE_MAX);
    if (size > 0)
        return lsetxattr(target, XATTR_ACL_ACCESS, acl, size, 0);
    return (size < 0 && !says_none()) || (lremovexattr(target, XATTR_ACL_ACCESS) && !says_none())
               ? -1
               : 0;
}

/* Whoever can write to the directory may have linked any file of this disk into it. */
static int look_before_change(int parent, const char *key, struct stat *status)
{
    if (parent < 0 || fstatat(parent, dir_name_of(key), status, AT_SYMLINK_NOFOLLOW))
        return -1;
    errno = EMLINK;
    return !S_ISDIR(status->st_mode) && status->st_nlink > 1 && dir_may_be_planted(parent, status)
               ? -1
               : 0;
}

struct error *dir_set_time(struct store *store, const char *key, int64_t mtime)
{
    TRY(lease_begin_call());
    AUTO_CLOSE int parent = dir_open_parent(store, key, STORE_OTHER_REQUEST);
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, clock_to_timespec(mtime)};
    if (look_before_change(parent, key, &(struct stat){0}) ||
        utimensat(parent, path_name(key), times, AT_SYMLINK_NOFOLLOW))
        return dir_failure("set the time of", key);
    unflushed_note(store->unflushed, key);
    return NULL;
}

static int adjust_acl(struct store *store, int parent, const char *key, unsigned mode,
                      const char *acl_of)
{
    if (!acl_of)
        return confine_acl(parent, dir_name_of(key), mode);
    if (g_str_equal(acl_of, key))
        return 0;
    AUTO_CLOSE int other = dir_open_parent(store, acl_of, STORE_STAT);
    return other < 0 ? -1 : copy_acl(other, dir_name_of(acl_of), parent, dir_name_of(key));
}

struct error *dir_set_mode(struct store *store, const char *key, unsigned mode, const char *acl_of)
{
    TRY(lease_begin_call());
    AUTO_CLOSE int parent = dir_open_parent(store, key, STORE_OTHER_REQUEST);
    struct stat status;
    if (look_before_change(parent, key, &status))
        return dir_failure("set the mode of", key);
    mode |= S_ISDIR(status.st_mode) ? status.st_mode & S_ISGID : 0;
    if (adjust_acl(store, parent, key, mode, acl_of) ||
        fchmodat(parent, dir_name_of(key), mode, AT_SYMLINK_NOFOLLOW))
        return dir_failure("set the mode of", key);
    unflushed_note(store->unflushed, key);
    return NULL;
}

struct error *dir_set_owner(struct store *store, const char *key, uint32_t uid, uint32_t gid)
{
    TRY(lease_begin_call());
    AUTO_CLOSE int parent = dir_open_parent(store, key, STORE_OTHER_REQUEST);
    AUTO_CLOSE int fd = parent < 0 ? -1 : openat(parent, dir_name_of(key), O_PATH | DIR_OPEN_FLAGS);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return dir_failure("set the owner of", key);
    /* Its other names may be a backup's, or lead to a file that is not the store's at all. */
    if (!S_ISDIR(status.st_mode) && status.st_nlink > 1)
        return error_new(ERROR_HAS_OTHER_NAMES, "set the owner of %s: it has other names", key);
    if (fchownat(fd, "", uid, gid, AT_EMPTY_PATH))
        return dir_failure("set the owner of", key);
    unflushed_note(store->unflushed, key);
    return NULL;
}
