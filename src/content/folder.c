#include "content/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/scope.h"

struct file_name file_name(int64_t id)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%" PRId64, id);
    return name;
}

struct error *folder_open(const char *state, const char *name, struct folder *folder)
{
    folder->path = g_build_filename(state, name, NULL);
    folder->fd = g_mkdir_with_parents(folder->path, 0700)
                     ? -1
                     : open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder->fd < 0 ? error_system(errno, "%s", folder->path) : NULL;
}

void folder_close(struct folder *folder)
{
    scope_close(&folder->fd);
    g_free(folder->path);
}

struct error *folder_open_file(const struct folder *folder, int64_t id, bool create, int *fd)
{
    struct file_name name = file_name(id);
    *fd = openat(folder->fd, name.text, O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0), 0600);
    if (*fd < 0 && errno == ENOENT)
        return error_new(ERROR_DAMAGED, "%s/%s is missing", folder->path, name.text);
    return *fd < 0 ? error_system(errno, "%s/%s", folder->path, name.text) : NULL;
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

struct error *folder_list(const struct folder *folder, GArray **entries)
{
    g_autoptr(DIR) directory = opendir(folder->path);
    if (!directory)
        return error_system(errno, "list %s", folder->path);
    *entries = g_array_new(FALSE, FALSE, sizeof(struct folder_entry));
    for (const struct dirent *found; (errno = 0, found = readdir(directory));) {
        struct folder_entry entry = {.id = g_ascii_strtoll(found->d_name, NULL, 10)};
        struct stat status;
        if (!g_str_equal(found->d_name, file_name(entry.id).text) ||
            fstatat(folder->fd, found->d_name, &status, 0) || !S_ISREG(status.st_mode))
            continue;
        entry.size = status.st_size;
        entry.bytes = MIN(status.st_blocks * 512, status.st_size);
        g_array_append_val(*entries, entry);
    }
    return errno ? error_system(errno, "list %s", folder->path) : NULL;
}
