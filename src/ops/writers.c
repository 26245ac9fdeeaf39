#include "ops/writers.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/scope.h"
#include "ops/mappings.h"

static uint32_t filesystem_of(int fd)
{
    struct statfs filesystem;
    return fstatfs(fd, &filesystem) ? 0 : filesystem.f_type;
}

/* These also refuse a lease whenever their server has not delegated the file. */
static bool is_leased_by_server(int fd)
{
    uint32_t type = filesystem_of(fd);
    return type == NFS_SUPER_MAGIC || type == CIFS_SUPER_MAGIC || type == SMB2_SUPER_MAGIC;
}

static struct error *in_use(const char *name)
{
    return error_new(ERROR_OPEN_FOR_WRITING,
                     "%s is open for writing: try again once its writer has closed it", name);
}

/* On overlayfs a mapping holds only the file underneath, so it does not prevent a lease. */
static bool is_mapped_unseen(int fd, GArray **mappings)
{
    if (filesystem_of(fd) != OVERLAYFS_SUPER_MAGIC)
        return false;
    *mappings = *mappings ? *mappings : mappings_writable();
    return mappings_include(*mappings, fd);
}

static struct error *check_file(const char *path, const char *name, GArray **mappings)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno != EWOULDBLOCK)
        return errno == ENOENT ? NULL : error_system(errno, "%s", name);
    if (fd >= 0 && fcntl(fd, F_SETLEASE, F_RDLCK) == 0)
        return is_mapped_unseen(fd, mappings) ? in_use(name) : NULL;
    int refusal = errno;
    /* The open would block if a file server, such as Samba, has leased it for a writer. */
    if (fd < 0 || (refusal == EAGAIN && !is_leased_by_server(fd)))
        return in_use(name);
    return error_new(ERROR_WRITERS_UNKNOWN,
                     "nothing shows that no program is writing %s, since %s. If you know that none "
                     "is, run the command again with --assume-closed",
                     name,
                     refusal == EACCES ? "the kernel tells that only to its owner and to root"
                                       : "its filesystem grants no lease");
}

struct error *writers_check(struct tree tree, const char *name)
{
    AUTO_ERROR *unknown = NULL;
    g_autoptr(GArray) mappings = NULL;
    signal(SIGIO, SIG_IGN); /* sent if somebody opens a file while it is leased */
    for (size_t i = 0; i < json_array_size(tree.items); i++) {
        json_t *item = json_array_get(tree.items, i);
        g_autofree char *path = inventory_path(tree.path, item),
                        *shown_path = inventory_path(name, item);
        struct error *error =
            inventory_is(item, "file") ? check_file(path, shown_path, &mappings) : NULL;
        if (error && !error_is(error, ERROR_WRITERS_UNKNOWN))
            return error;
        unknown = error_first(unknown, error);
    }
    return g_steal_pointer(&unknown);
}
