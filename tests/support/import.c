#include "tests/support/import.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/acl.h"
#include "base/scope.h"
#include "ops/inventory.h"

/* An entry that is given back at the end of its scope. Its id is 0 if the name is missing. */
struct found {
    const struct fs *fs;
    struct fs_entry entry;
};

static void found_clear(struct found *found)
{
    if (found->entry.id && found->entry.id != ROOT_INO)
        fs_forget(found->fs, found->entry.id, 1);
    found->entry.id = 0;
}
#define AUTO_FOUND __attribute__((cleanup(found_clear))) struct found

static struct error *find(const struct fs *fs, const char *path, struct found *found)
{
    *found = (struct found){fs, {.id = *path ? 0 : ROOT_INO}};
    if (!*path)
        return fs_getattr(fs, ROOT_INO, &found->entry.node);
    AUTO_FOUND parent = {0};
    g_autofree char *above = path_parent(path);
    TRY(find(fs, above, &parent));
    if (parent.entry.id && !S_ISDIR(parent.entry.node.mode))
        return error_system(ENOTDIR, "/%s", path);
    return parent.entry.id ? fs_lookup(fs, parent.entry.id, path_name(path), &found->entry) : NULL;
}

static bool add_name(void *names, const char *name, G_GNUC_UNUSED const struct fs_entry *entry,
                     G_GNUC_UNUSED int64_t next)
{
    g_ptr_array_add(names, g_strdup(name));
    return true;
}

static struct error *list_names(const struct fs *fs, int64_t id, GPtrArray *names)
{
    struct cursor *cursor = NULL;
    TRY(fs_open_directory(fs, id, false, &cursor));
    struct error *error = fs_read_directory(cursor, 0, false, add_name, names);
    fs_close_directory(cursor);
    return error;
}

static struct error *put_content(const struct fs *fs, const struct fs_entry *entry,
                                 const char *path, json_t *item)
{
    g_autofree char *text = NULL;
    g_autoptr(GBytes) hash = NULL;
    field_put_number(item, "size", entry->node.size);
    field_put_number(item, "mtime", entry->node.mtime);
    if (S_ISLNK(entry->node.mode)) {
        TRY(fs_readlink(fs, entry->id, &text));
        field_put_text(item, "target", text);
        return NULL;
    }
    TRY(fs_getxattr(fs, entry->id, XATTR_SHA256, &hash));
    if (!hash)
        return error_new(ERROR_OPEN_FOR_WRITING, "/%s is being written", path);
    text = g_strndup(g_bytes_get_data(hash, NULL), g_bytes_get_size(hash));
    field_put_hash(item, "hash", text);
    return NULL;
}

static struct error *add_item(const struct fs *fs, const char *top, const char *name,
                              json_t *inventory)
{
    AUTO_FOUND found = {0};
    json_t *item = NULL;
    g_autofree char *path = path_join(top, name);
    g_autoptr(GPtrArray) children = g_ptr_array_new_with_free_func(g_free);
    TRY(find(fs, path, &found));
    if (!found.entry.id)
        return NULL;
    TRY(inventory_add(inventory, name, found.entry.node.mode, path, &item));
    if (!S_ISDIR(found.entry.node.mode))
        return put_content(fs, &found.entry, path, item);
    TRY(list_names(fs, found.entry.id, children));
    FOR_EACH(char, child, children) {
        g_autofree char *below = path_join(name, child);
        if (path_name_is_safe(child))
            TRY(add_item(fs, top, below, inventory));
    }
    return NULL;
}

struct error *import_take_inventory(const struct task *task, const char *path, json_t **inventory)
{
    return add_item(task->fs, path, "", *inventory = json_array());
}

static struct error *write_content(const struct task *task, const char *from, struct handle *handle)
{
    AUTO_CLOSE int fd = open(from, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    g_autofree char *buffer = g_malloc(MIB);
    bool stale;
    for (int64_t offset = 0, size; fd >= 0 && (size = read(fd, buffer, MIB)) >= 0; offset += size) {
        if (size == 0)
            return fs_flush(handle);
        TRY(fs_write(handle, &task->actor, buffer, size, offset, &stale));
    }
    return error_system(errno, "%s", from);
}

/* `first` is the copy of an earlier name of the same file, or NULL. */
static struct error *copy_item(const struct task *task, json_t *item, const char *from,
                               const char *to, const char *first)
{
    AUTO_FOUND parent = {0};
    AUTO_FOUND linked = {0};
    AUTO_FOUND made = {.fs = task->fs};
    g_autofree char *above = path_parent(to), *target = text_in(item, "target");
    TRY(find(task->fs, above, &parent));
    if (first)
        return find(task->fs, first, &linked)
                   ?: fs_link(task->fs, &task->actor, linked.entry.id, parent.entry.id,
                              path_name(to), &made.entry);
    bool is_file = has_word(item, "type", "file");
    struct new_node what = {is_file  ? S_IFREG | 0600
                            : target ? S_IFLNK | 0777
                                     : S_IFDIR | 0700,
                            .target = target};
    struct handle *handle = NULL;
    TRY(fs_make(task->fs, &task->actor, parent.entry.id, path_name(to), &what, &made.entry,
                is_file ? &handle : NULL));
    struct error *error = handle ? write_content(task, from, handle) : NULL;
    if (handle)
        fs_release(handle);
    return error;
}

/* Other attributes belong to their filesystem, or need rights. */
static struct error *copy_xattrs(const struct task *task, const char *from, int64_t id)
{
    g_autofree char *names = g_malloc(XATTR_LIST_MAX), *buffer = g_malloc(XATTR_SIZE_MAX);
    ssize_t size = llistxattr(from, names, XATTR_LIST_MAX);
    if (size < 0 && errno != ENOTSUP)
        return error_system(errno, "list the attributes of %s", from);
    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        if (!acl_is_name(name) && !g_str_has_prefix(name, "user."))
            continue;
        ssize_t length = lgetxattr(from, name, buffer, XATTR_SIZE_MAX);
        if (length < 0)
            return error_system(errno, "copy the attribute %s of %s", name, from);
        g_autoptr(GBytes) value = g_bytes_new(buffer, length);
        TRY(acl_is_name(name) ? fs_set_acl(task->fs, &task->actor, id, name, value, false)
                              : fs_setxattr(task->fs, &task->actor, id, name, value, 0));
    }
    return NULL;
}

/* No kernel checks who may be given a file, so this does. */
static struct error *copy_attributes(const struct task *task, const char *from, const char *to)
{
    AUTO_FOUND copy = {0};
    struct stat status;
    if (lstat(from, &status))
        return error_system(errno, "%s", from);
    TRY(find(task->fs, to, &copy));
    TRY(copy_xattrs(task, from, copy.entry.id));
    const struct actor *actor = &task->actor;
    bool group = actor->uid == 0 || actor->gid == status.st_gid || group_member(status.st_gid);
    bool owners = actor->uid == 0 || (group && actor->uid == status.st_uid);
    struct node node = {.mode = inventory_safe_mode(status.st_mode, owners, group),
                        .uid = status.st_uid,
                        .gid = status.st_gid,
                        .atime = clock_from_timespec(status.st_atim),
                        .mtime = clock_from_timespec(status.st_mtim)};
    unsigned changes = SET_ATIME | SET_MTIME | (S_ISLNK(status.st_mode) ? 0 : SET_MODE) |
                       (owners ? SET_UID : 0) | (group ? SET_GID : 0);
    return fs_setattr(task->fs, actor, copy.entry.id, NULL, changes, &node);
}

struct error *import_copy(const struct task *task, json_t *inventory, const char *from,
                          const char *to)
{
    g_autoptr(GHashTable) copies = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    FOR_ITEMS(item, inventory) {
        g_autofree char *source = inventory_path(from, item), *target = inventory_path(to, item);
        TRY(copy_item(task, item, source, target, inventory_first_copy(copies, source, target)));
    }
    /* Attributes come last and children first, since filling a directory changes its time. */
    for (size_t i = json_array_size(inventory); i-- > 0;) {
        json_t *item = json_array_get(inventory, i);
        g_autofree char *source = inventory_path(from, item), *target = inventory_path(to, item);
        TRY(copy_attributes(task, source, target));
    }
    return NULL;
}
