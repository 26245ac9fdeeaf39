#include "control/location.h"

#include <errno.h>
#include <fcntl.h>
#include <libmount/libmount.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/path.h"
#include "fuse/attributes.h"

typedef struct libmnt_table mount_table;
typedef struct libmnt_iter mount_iterator;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(mount_table, mnt_unref_table)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(mount_iterator, mnt_free_iter)

static char *read_attribute(const char *path, const char *name)
{
    g_autofree char *value = g_malloc(XATTR_SIZE_MAX + 1);
    ssize_t size = lgetxattr(*path ? path : "/", name, value, XATTR_SIZE_MAX);
    return size < 0 ? NULL : g_strndup(value, size);
}

static struct error *not_mounted(const char *path, int errnum)
{
    if (errnum == ENOTCONN || errnum == ECONNABORTED)
        return error_new(ERROR_DAEMON_DEAD,
                         "the daemon of %s has died: run stagefs mount again, which recovers it",
                         path);
    if (errnum == EOPNOTSUPP || errnum == ENODATA)
        return error_new(ERROR_NOT_MOUNTED, "%s is not on a stagefs mount", path);
    return error_system(errnum, "%s", path);
}

/* The path of a directory from the root of the daemon's mount, or NULL if it is on another. */
static char *directory_inside(const char *directory, const char *control)
{
    g_autofree char *found = read_attribute(directory, XATTR_CONTROL);
    return g_strcmp0(found, control) == 0 ? read_attribute(directory, XATTR_PATH) : NULL;
}

static bool is_root(const char *directory, const char *control)
{
    g_autofree char *inside = directory_inside(directory, control);
    return inside && !*inside;
}

/* Other filesystems are not touched, since any of them may hang. */
static char *find_whole_mount(const char *path, const char *control)
{
    struct stat status;
    g_autoptr(mount_table) mounts = mnt_new_table_from_file("/proc/self/mountinfo");
    g_autoptr(mount_iterator) iterator = mnt_new_iter(MNT_ITER_FORWARD);
    if (!mounts || stat(path, &status))
        return NULL;
    for (struct libmnt_fs *each; mnt_table_next_fs(mounts, iterator, &each) == 0;)
        if (mnt_fs_get_devno(each) == status.st_dev && is_root(mnt_fs_get_target(each), control))
            return g_strdup(mnt_fs_get_target(each));
    return NULL;
}

/* The kernel's name for a bound file is out of date once a batch has moved a directory above it. */
static bool still_has_name(const char *path, const char *control, const char *name, uint64_t ino)
{
    struct stat status;
    g_autofree char *any_name = read_attribute(path, XATTR_PATH),
                    *root = find_whole_mount(path, control);
    g_autofree char *whole = root ? path_join(root, name) : NULL;
    return g_strcmp0(any_name, name) == 0 ||
           (whole && lstat(whole, &status) == 0 && status.st_ino == ino);
}

/* A file that is mounted by itself has no parent in sight, but the kernel knows what was bound. */
static char *bound_name(const char *path, const struct statx *status)
{
    g_autoptr(mount_table) mounts = mnt_new_table_from_file("/proc/self/mountinfo");
    g_autoptr(mount_iterator) iterator = mnt_new_iter(MNT_ITER_BACKWARD);
    for (struct libmnt_fs *each; mounts && mnt_table_next_fs(mounts, iterator, &each) == 0;) {
        const char *root = mnt_fs_get_root(each);
        /* The kernel adds "//deleted" to a name that is gone, which makes it unsafe. */
        if ((uint64_t)mnt_fs_get_id(each) == status->stx_mnt_id &&
            mnt_fs_match_fstype(each, "fuse.stagefs") && mnt_fs_streq_target(each, path))
            return path_is_safe(root + 1) ? g_strdup(root + 1) : NULL;
    }
    return NULL;
}

/* Only a directory has just one name. Anything else is known by its parent and its own name. */
static struct error *find_inside(const char *path, const char *control, char **inside)
{
    struct statx status;
    if (statx(AT_FDCWD, *path ? path : "/", AT_SYMLINK_NOFOLLOW,
              STATX_TYPE | STATX_INO | STATX_MNT_ID, &status))
        return not_mounted(path, errno);
    if (S_ISDIR(status.stx_mode)) {
        *inside = directory_inside(path, control);
    } else if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) {
        *inside = bound_name(path, &status);
        if (*inside && !still_has_name(path, control, *inside, status.stx_ino))
            g_clear_pointer(inside, g_free);
    } else {
        g_autofree char *parent = path_parent(path), *above = directory_inside(parent, control);
        *inside = above ? path_join(above, path_name(path)) : NULL;
    }
    return *inside ? NULL
                   : error_new(ERROR_NOT_FOUND,
                               "%s has no name on its mount that can be told from here: name it "
                               "through the mount itself",
                               path);
}

static char *highest_on_mount(const char *path, const char *control)
{
    char *highest = g_strdup(*path ? path : "/");
    for (g_autofree char *above = g_strdup(path); path_pop(above) && *above;) {
        g_autofree char *found = read_attribute(above, XATTR_CONTROL);
        if (g_strcmp0(found, control) != 0)
            break;
        highest[strlen(above)] = '\0';
    }
    return highest;
}

struct error *location_find(const char *path, struct location *location)
{
    g_autofree char *whole = path_resolve_parent(path), *existing = g_strdup(whole), *known = NULL;
    *location = (struct location){0};
    while (!(location->control = read_attribute(existing, XATTR_CONTROL)))
        if ((errno != ENOENT && errno != ENOTDIR) || !path_pop(existing))
            return not_mounted(path, errno);
    TRY(find_inside(existing, location->control, &known));
    const char *rest = whole + strlen(existing);
    location->inside = path_join(known, rest + (*rest == '/'));
    location->anchor = highest_on_mount(existing, location->control);
    return NULL;
}

void location_clear(struct location *location)
{
    g_free(location->control);
    g_free(location->inside);
    g_free(location->anchor);
    *location = (struct location){0};
}

struct error *location_control(const char *path, char **control)
{
    g_autofree char *whole = path_resolve(path);
    *control = read_attribute(whole, XATTR_CONTROL);
    return *control ? NULL : not_mounted(path, errno);
}

struct error *location_root(const char *path, char **root)
{
    AUTO_LOCATION location = {0};
    struct error *error = location_find(path, &location);
    if (!location.anchor)
        return error;
    *root = is_root(location.anchor, location.control)
                ? g_strdup(location.anchor)
                : find_whole_mount(location.anchor, location.control);
    return *root ? NULL
                 : error_new(ERROR_UNSUPPORTED,
                             "%s shows only a part of its mount, and this needs the whole: run it "
                             "where the mount's root can be reached",
                             location.anchor);
}

char *location_lasting_path(const char *path)
{
    AUTO_LOCATION given = {0};
    AUTO_LOCATION other = {0};
    g_autofree char *whole = path_resolve_parent(path);
    AUTO_ERROR *error = location_find(whole, &given);
    bool bound =
        !error && g_strcmp0(given.anchor, whole) == 0 && !g_file_test(whole, G_FILE_TEST_IS_DIR);
    g_autofree char *root = bound ? find_whole_mount(whole, given.control) : NULL;
    g_autofree char *lasting = root ? path_join(root, given.inside) : NULL;
    if (lasting)
        error = location_find(lasting, &other);
    bool same = lasting && !error && g_str_equal(given.control, other.control) &&
                g_str_equal(given.inside, other.inside);
    return same ? g_steal_pointer(&lasting) : g_steal_pointer(&whole);
}
