#include "ops/writers.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/path.h"
#include "base/scope.h"

struct mapping {
    ino_t ino;
    char *path;
};

static void mapping_clear(void *mapping)
{
    g_free(((struct mapping *)mapping)->path);
}

/* A line has the addresses, the rights, an offset, a device, an inode and a path. */
static void add_line(GArray *mappings, const char *line)
{
    const char *rights = strchr(line, ' '), *path = strchr(line, '/');
    if (!rights || !path || path < rights + 5 || rights[2] != 'w' || rights[4] != 's')
        return;
    g_auto(GStrv) fields = g_strsplit(line, " ", 6);
    if (g_strv_length(fields) < 6)
        return;
    struct mapping mapping = {g_ascii_strtoull(fields[4], NULL, 10), g_strdup(path)};
    g_array_append_val(mappings, mapping);
}

/* Shared and writable, as far as /proc shows them. */
static GArray *mappings_writable(void)
{
    GArray *mappings = g_array_new(FALSE, FALSE, sizeof(struct mapping));
    g_array_set_clear_func(mappings, mapping_clear);
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
    for (const char *pid; processes && (pid = g_dir_read_name(processes));) {
        g_autofree char *path = g_build_filename("/proc", pid, "maps", NULL), *text = NULL;
        if (g_ascii_isdigit(*pid) && g_file_get_contents(path, &text, NULL, NULL))
            for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
                add_line(mappings, line);
    }
    return mappings;
}

/* A line's device need not be the one that stat reports, so its path has to confirm the inode. */
static bool mappings_include(const GArray *mappings, int fd)
{
    struct stat ours, theirs;
    if (fstat(fd, &ours))
        return false;
    for (unsigned i = 0; i < mappings->len; i++) {
        const struct mapping *mapping = &g_array_index(mappings, struct mapping, i);
        if (mapping->ino == ours.st_ino && lstat(mapping->path, &theirs) == 0 &&
            theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino)
            return true;
    }
    return false;
}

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
    if (g_str_has_prefix(tree.path, VOLUME_PREFIX)) /* the batch that deletes it asks the daemon */
        return NULL;
    signal(SIGIO, SIG_IGN); /* sent if somebody opens a file while it is leased */
    FOR_ITEMS(item, tree.items) {
        g_autofree char *path = inventory_path(tree.path, item),
                        *shown_path = inventory_path(name, item);
        struct error *error =
            has_word(item, "type", "file") ? check_file(path, shown_path, &mappings) : NULL;
        if (error && !error_is(error, ERROR_WRITERS_UNKNOWN))
            return error;
        unknown = error_first(unknown, error);
    }
    return g_steal_pointer(&unknown);
}
