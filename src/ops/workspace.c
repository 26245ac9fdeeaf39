#include "ops/workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "base/path.h"
#include "base/scope.h"
#include "ops/local_tree.h"

/* Gives -1 with errno if it cannot be locked. */
static int lock_directory(const char *path, int flags)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || flock(fd, LOCK_EX | flags) ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

static void sweep(const char *parent)
{
    g_autoptr(GDir) names = g_dir_open(parent, 0, NULL);
    for (const char *name; names && (name = g_dir_read_name(names));) {
        g_autofree char *path = path_join(parent, name);
        AUTO_CLOSE int lock = lock_directory(path, LOCK_NB);
        if (lock >= 0)
            local_remove(path);
    }
}

/* The parent's lock keeps a sweep from a directory that is made and not locked yet. */
struct error *workspace_open(const char *state, struct workspace *workspace)
{
    g_autofree char *parent = path_join(state, "work"), *path = path_join(parent, "XXXXXX");
    AUTO_CLOSE int turn = g_mkdir_with_parents(parent, 0700) ? -1 : lock_directory(parent, 0);
    if (turn >= 0)
        sweep(parent);
    if (turn < 0 || !g_mkdtemp(path) || (workspace->lock = lock_directory(path, 0)) < 0)
        return error_system(errno, "make a directory in %s", parent);
    workspace->path = g_steal_pointer(&path);
    return NULL;
}

void workspace_close(struct workspace *workspace)
{
    g_autofree char *path = g_steal_pointer(&workspace->path);
    if (!path)
        return;
    local_remove(path);
    close(workspace->lock);
}
