#include "ops/mappings.h"

#include <string.h>
#include <sys/stat.h>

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

GArray *mappings_writable(void)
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
bool mappings_include(const GArray *mappings, int fd)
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
