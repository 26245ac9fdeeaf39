#include "store/dir_acl.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/acl.h"

/* The calls for attributes have no form that takes a directory. */
static char *path_through(int parent, const char *name)
{
    return g_strdup_printf("/proc/self/fd/%d/%s", parent, name);
}

bool dir_acl_matters(int parent, const char *name, unsigned mode)
{
    if (!(mode >> 3 & ~mode & 7))
        return false;
    g_autofree char *path = path_through(parent, name);
    return lgetxattr(path, XATTR_ACL_ACCESS, NULL, 0) > 0;
}

static bool says_none(void)
{
    return errno == ENODATA || errno == ENOTSUP;
}

/* Without the ACL its mask would be the group's rights, so the mask goes first. */
int dir_acl_confine(int parent, const char *name, unsigned mode)
{
    if (!dir_acl_matters(parent, name, mode))
        return 0;
    g_autofree char *path = path_through(parent, name);
    return fchmodat(parent, name, mode & ~077U, AT_SYMLINK_NOFOLLOW)
               ?: lremovexattr(path, XATTR_ACL_ACCESS);
}

int dir_acl_copy(int from_parent, const char *from, int parent, const char *name)
{
    g_autofree char *source = path_through(from_parent, from), *target = path_through(parent, name);
    g_autofree char *acl = g_malloc(XATTR_SIZE_MAX);
    ssize_t size = lgetxattr(source, XATTR_ACL_ACCESS, acl, XATTR_SIZE_MAX);
    if (size > 0)
        return lsetxattr(target, XATTR_ACL_ACCESS, acl, size, 0);
    return (size < 0 && !says_none()) || (lremovexattr(target, XATTR_ACL_ACCESS) && !says_none())
               ? -1
               : 0;
}
