#include <errno.h>
#include <fcntl.h>
#include <libmount/libmount.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/path.h"
#include "base/scope.h"
#include "control/location.h"
#include "model/command.h"
#include "store/store.h"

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
static char *directory_inside(const char *directory, const char *daemon)
{
    g_autofree char *found = read_attribute(directory, XATTR_DAEMON);
    return g_strcmp0(found, daemon) == 0 ? read_attribute(directory, XATTR_PATH) : NULL;
}

static bool is_root(const char *directory, const char *daemon)
{
    g_autofree char *inside = directory_inside(directory, daemon);
    return inside && !*inside;
}

/* Other filesystems are not touched, other volumes included, since any of them may hang. */
static GPtrArray *find_mounts(const char *daemon, bool writable)
{
    const char *device = strchr(daemon, '@');
    GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(mount_table) mounts = mnt_new_table_from_file("/proc/self/mountinfo");
    g_autoptr(mount_iterator) iterator = mnt_new_iter(MNT_ITER_FORWARD);
    for (struct libmnt_fs *each;
         device && mounts && mnt_table_next_fs(mounts, iterator, &each) == 0;) {
        if (mnt_fs_get_devno(each) != g_ascii_strtoull(device + 1, NULL, 10) ||
            (writable && mnt_fs_match_options(each, "ro")))
            continue;
        g_autofree char *name = read_attribute(mnt_fs_get_target(each), XATTR_DAEMON);
        if (g_strcmp0(name, daemon) == 0)
            g_ptr_array_add(found, g_strdup(mnt_fs_get_target(each)));
    }
    return found;
}

GPtrArray *location_mounts(const struct location *location)
{
    return find_mounts(location->daemon, false);
}

bool location_is_mount_of(const char *mountpoint, const char *store, const char *name)
{
    g_autoptr(mount_table) mounts = mnt_new_table_from_file("/proc/self/mountinfo");
    struct libmnt_fs *top = NULL;
    g_autoptr(mount_iterator) iterator = mnt_new_iter(MNT_ITER_FORWARD);
    for (struct libmnt_fs *each; mounts && mnt_table_next_fs(mounts, iterator, &each) == 0;)
        top = mnt_fs_streq_target(each, mountpoint) ? each : top;
    if (!top || !mnt_fs_match_fstype(top, "fuse.stagefs") ||
        !g_str_equal(mnt_fs_get_root(top), "/"))
        return false;
    const char *source = mnt_fs_get_source(top) ?: "";
    g_autofree char *bare = g_strndup(source, strlen(source) - g_str_has_suffix(source, ":"));
    return !store || g_str_equal(source, store) || g_ascii_strcasecmp(bare, name) == 0;
}

static char *find_whole_mount(const char *daemon, bool writable)
{
    g_autoptr(GPtrArray) mounts = find_mounts(daemon, writable);
    FOR_EACH(char, target, mounts)
        if (is_root(target, daemon) && eaccess(target, X_OK) == 0)
            return g_strdup(target);
    return NULL;
}

/* The kernel's name for a bound file is out of date once a batch has moved a directory above it. */
static bool still_has_name(const char *path, const char *daemon, const char *name, uint64_t ino)
{
    struct stat status;
    g_autofree char *any_name = read_attribute(path, XATTR_PATH),
                    *root = find_whole_mount(daemon, false);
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
static struct error *find_inside(const char *path, const char *daemon, char **inside)
{
    struct statx status;
    if (statx(AT_FDCWD, *path ? path : "/", AT_SYMLINK_NOFOLLOW,
              STATX_TYPE | STATX_INO | STATX_MNT_ID, &status))
        return not_mounted(path, errno);
    if (S_ISDIR(status.stx_mode)) {
        *inside = directory_inside(path, daemon);
    } else if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) {
        *inside = bound_name(path, &status);
        if (*inside && !still_has_name(path, daemon, *inside, status.stx_ino))
            g_clear_pointer(inside, g_free);
    } else {
        g_autofree char *parent = path_parent(path), *above = directory_inside(parent, daemon);
        *inside = above ? path_join(above, path_name(path)) : NULL;
    }
    return *inside ? NULL
                   : error_new(ERROR_NOT_FOUND,
                               "%s has no name on its mount that can be told from here: name it "
                               "through the mount itself",
                               path);
}

static bool is_read_only(const char *path)
{
    return access(path, W_OK) && errno == EROFS;
}

/* A service may have the whole mount read-only, and its own directory bound in writable. */
static bool is_writable_exception(const char *path, const char *parent)
{
    struct statx status;
    return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) && is_read_only(parent) &&
           !is_read_only(path);
}

/* What lies above a bind mount may be another part of the same volume. A clone is bound over its
 * original, or hangs in a directory above that. */
static void find_top(struct location *location, const char *inside)
{
    location->top = g_strdup(*location->existing ? location->existing : "/");
    location->top_inside = g_strdup(inside);
    for (g_autofree char *above = g_strdup(location->existing); inside && *above;) {
        path_pop(above);
        g_autofree char *name = directory_inside(above, location->daemon);
        if (!name || is_writable_exception(location->top, above) ||
            !(path_within(location->top_inside, name) ||
              path_within(location->top_inside, STORE_META)))
            break;
        location->top[MAX(strlen(above), 1)] = '\0';
        g_free(location->top_inside);
        location->top_inside = g_steal_pointer(&name);
    }
    char *whole =
        g_strcmp0(location->top_inside, "") == 0 ? NULL : find_whole_mount(location->daemon, true);
    if (whole) {
        g_free(location->top);
        g_free(location->top_inside);
        location->top = whole;
        location->top_inside = g_strdup("");
    }
}

struct error *location_find(const char *path, struct location *location)
{
    g_autofree char *whole = path_resolve_parent(path), *known = NULL;
    *location = (struct location){.existing = g_strdup(whole)};
    while (!(location->daemon = read_attribute(location->existing, XATTR_DAEMON)))
        if ((errno != ENOENT && errno != ENOTDIR) || !path_pop(location->existing))
            return not_mounted(path, errno);
    TRY(find_inside(location->existing, location->daemon, &known));
    const char *rest = whole + strlen(location->existing);
    location->inside = path_join(known, rest + (*rest == '/'));
    find_top(location, known);
    return NULL;
}

struct error *location_find_mount(const char *path, struct location *location)
{
    *location = (struct location){.existing = path_resolve(path)};
    location->daemon = read_attribute(location->existing, XATTR_DAEMON);
    if (!location->daemon)
        return not_mounted(path, errno);
    g_autofree char *inside = read_attribute(location->existing, XATTR_PATH);
    find_top(location, inside);
    return NULL;
}

char *location_lasting_path(const char *path)
{
    AUTO_LOCATION given = {0};
    AUTO_LOCATION other = {0};
    struct statx status;
    g_autofree char *whole = path_resolve_parent(path);
    bool bound = statx(AT_FDCWD, whole, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &status) == 0 &&
                 !S_ISDIR(status.stx_mode) && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
    AUTO_ERROR *error = bound ? location_find(whole, &given) : NULL;
    g_autofree char *lasting = bound && !error ? location_of_path(&given, given.inside) : NULL;
    if (lasting)
        error = location_find(lasting, &other);
    bool same = lasting && !error && g_str_equal(given.daemon, other.daemon) &&
                g_str_equal(given.inside, other.inside);
    return same ? g_steal_pointer(&lasting) : g_steal_pointer(&whole);
}
