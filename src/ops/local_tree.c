#include "ops/local_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/acl.h"
#include "base/io.h"
#include "base/path.h"
#include "base/scope.h"
#include "ops/inventory.h"

static struct error *add_xattrs(const char *path, json_t *entry)
{
    g_autofree char *names = g_malloc(XATTR_LIST_MAX), *buffer = g_malloc(XATTR_SIZE_MAX);
    ssize_t size = llistxattr(path, names, XATTR_LIST_MAX);
    if (size < 0 && errno != ENOTSUP)
        return error_system(errno, "list the attributes of %s", path);
    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        ssize_t length = lgetxattr(path, name, buffer, XATTR_SIZE_MAX);
        if (length < 0 && xattr_must_be_kept(name))
            return error_system(errno, "copy the attribute %s of %s", name, path);
        g_autoptr(GBytes) value = length < 0 ? NULL : g_bytes_new(buffer, length);
        if (value)
            entry_add_xattr(entry, name, value);
    }
    return NULL;
}

struct error *local_describe(const char *path, const char *name, json_t **entry)
{
    struct stat status;
    if (lstat(path, &status))
        return error_system(errno, "%s", path);
    *entry = entry_describe(name, &(struct node){.mode = status.st_mode,
                                                 .uid = status.st_uid,
                                                 .gid = status.st_gid,
                                                 .rdev = (int64_t)status.st_rdev,
                                                 .size = status.st_size,
                                                 .atime = clock_from_timespec(status.st_atim),
                                                 .mtime = clock_from_timespec(status.st_mtim)});
    g_autofree char *target = S_ISLNK(status.st_mode) ? g_file_read_link(path, NULL) : NULL;
    g_autofree char *inode =
        g_strdup_printf("%" PRIu64 " %" PRIu64, (uint64_t)status.st_dev, (uint64_t)status.st_ino);
    field_put_text(*entry, "target", target);
    field_put_text(*entry, "inode", !S_ISDIR(status.st_mode) && status.st_nlink > 1 ? inode : NULL);
    return add_xattrs(path, *entry);
}

struct error *local_send_entry(const char *path, json_t *entry, struct sink *sink)
{
    TRY(sink->entry(sink, entry));
    if (!has_word(entry, "type", "file") || json_object_get(entry, "same_as"))
        return NULL;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? error_system(errno, "copy %s", path) : sink_pour(sink, fd, path);
}

struct error *local_send(json_t *inventory, const char *top, struct sink *sink)
{
    json_auto_t *firsts = json_object();
    FOR_ITEMS(item, inventory) {
        json_auto_t *entry = NULL;
        g_autofree char *path = inventory_path(top, item), *name = inventory_path("", item);
        TRY(local_describe(path, name, &entry));
        entry_note_links(entry, firsts);
        TRY(local_send_entry(path, entry, sink));
    }
    return NULL;
}

uint32_t safe_mode(uint32_t mode, bool keeps_owners, bool keeps_group)
{
    uint32_t group = keeps_group ? S_IRWXG : (mode & S_IRWXO) << 3;
    return mode & (keeps_owners ? ALLPERMS : S_ISVTX | S_IRWXU | group | S_IRWXO);
}

static struct error *set_xattrs(const char *path, json_t *entry, bool acls)
{
    FOR_ITEMS(xattr, json_object_get(entry, "xattrs")) {
        g_autofree char *name = text_in(xattr, "name");
        g_autoptr(GBytes) value = bytes_in(xattr, "value");
        if (name && acl_is_name(name) == acls &&
            lsetxattr(path, name, g_bytes_get_data(value, NULL), g_bytes_get_size(value), 0) &&
            xattr_must_be_kept(name))
            return error_system(errno, "set the attribute %s of %s", name, path);
    }
    return NULL;
}

struct error *local_set_attributes(const char *path, json_t *entry)
{
    uint32_t mode = number_in(entry, "mode"), gid = number_in(entry, "gid");
    struct timespec times[] = {clock_to_timespec(number_in(entry, "atime")),
                               clock_to_timespec(number_in(entry, "mtime"))};
    bool owners = lchown(path, number_in(entry, "uid"), gid) == 0;
    bool group = owners || lchown(path, -1, gid) == 0;
    TRY(set_xattrs(path, entry, false));
    TRY(set_xattrs(path, entry, true)); /* last, since they may take the right to write away */
    if ((!S_ISLNK(mode) && chmod(path, safe_mode(mode, owners, group))) ||
        utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW))
        return error_system(errno, "set the mode and the times of %s", path);
    return NULL;
}

struct path_sink {
    struct sink sink;
    char *top;
    bool sparse;
    GHashTable *directories;
    json_t *unfinished; /* entries of directories */
    json_t *file;       /* the entry that is being written, or NULL */
    char *path;
    int fd;
    int64_t offset;
    bool ends_in_hole;
};

static struct error *finish_file(struct path_sink *self)
{
    json_auto_t *file = g_steal_pointer(&self->file);
    if (!file)
        return NULL;
    bool failed = self->ends_in_hole && ftruncate(self->fd, self->offset);
    return close(self->fd) || failed ? error_system(errno, "write %s", self->path)
                                     : local_set_attributes(self->path, file);
}

/* The sender may be another user's daemon, and must not lead out through a symbolic link. */
static struct error *check_inside(const struct path_sink *self, const char *name)
{
    g_autofree char *parent = path_parent(name);
    return !*name || (path_is_safe(name) && g_hash_table_contains(self->directories, parent))
               ? NULL
               : error_new(ERROR_SOURCE_CHANGED, "%s lies in no directory of the tree", name);
}

static struct error *make_link(const struct path_sink *self, const char *first)
{
    g_autofree char *original = path_join(self->top, first);
    TRY(check_inside(self, first));
    return link(original, self->path) ? error_system(errno, "make %s", self->path) : NULL;
}

/* Nobody else gets in before the attributes are there. */
static struct error *make(struct path_sink *self, json_t *entry)
{
    uint32_t type = number_in(entry, "mode") & S_IFMT;
    g_autofree char *target = text_in(entry, "target");
    const char *path = self->path;
    int result = S_ISREG(type)   ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                 : S_ISDIR(type) ? mkdir(path, 0700)
                 : S_ISLNK(type) ? symlink(target ? target : "", path)
                                 : mknod(path, type | 0600, number_in(entry, "rdev"));
    if (result < 0)
        return error_system(errno, "make %s", path);
    if (S_ISDIR(type)) {
        g_hash_table_add(self->directories, inventory_path("", entry));
        json_array_append(self->unfinished, entry);
        return NULL;
    }
    if (!S_ISREG(type))
        return local_set_attributes(path, entry);
    self->file = json_incref(entry);
    self->fd = result;
    self->offset = self->ends_in_hole = 0;
    return NULL;
}

static struct error *take_entry(struct sink *sink, json_t *entry)
{
    struct path_sink *self = (struct path_sink *)sink;
    g_autofree char *name = inventory_path("", entry), *first = text_in(entry, "same_as");
    TRY(finish_file(self) ?: check_inside(self, name));
    g_free(self->path);
    self->path = path_join(self->top, name);
    return first ? make_link(self, first) : make(self, entry);
}

static struct error *take_bytes(struct sink *sink, const void *data, size_t size)
{
    struct path_sink *self = (struct path_sink *)sink;
    const char *bytes = data;
    if (!self->file)
        return error_new(ERROR_INVALID, "bytes have come for no file");
    self->ends_in_hole = self->sparse && !*bytes && memcmp(bytes, bytes + 1, size - 1) == 0;
    if (!self->ends_in_hole)
        TRY(error_wrap(io_write_at(self->fd, data, size, self->offset), "%s", self->path));
    self->offset += (int64_t)size;
    return NULL;
}

/* Directories come last and children first, since filling one changes its time. */
static struct error *end(struct sink *sink, struct error *error)
{
    g_autofree struct path_sink *self = (struct path_sink *)sink;
    error = error_first(error, finish_file(self));
    for (size_t i = json_array_size(self->unfinished); !error && i-- > 0;) {
        json_t *entry = json_array_get(self->unfinished, i);
        g_autofree char *path = inventory_path(self->top, entry);
        error = local_set_attributes(path, entry);
    }
    g_hash_table_unref(self->directories);
    json_decref(self->unfinished);
    g_free(self->top);
    g_free(self->path);
    return error;
}

struct sink *sink_to_path(const char *top, bool sparse)
{
    GHashTable *directories = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return &NEW(struct path_sink, {take_entry, take_bytes, end}, g_strdup(top), sparse, directories,
                .unfinished = json_array())
                ->sink;
}

void local_remove(const char *top)
{
    struct stat status;
    g_autoptr(GPtrArray) names = NULL;
    if (unlink(top) == 0 || lstat(top, &status) || !S_ISDIR(status.st_mode))
        return;
    chmod(top, 0700);
    error_free(directory_names(top, &names));
    FOR_EACH(char, name, names) {
        g_autofree char *path = path_join(top, name);
        local_remove(path);
    }
    rmdir(top);
}
