#include "ops/import.h"

#include <string.h>

#include "base/acl.h"
#include "base/scope.h"
#include "ops/inventory.h"
#include "ops/local_tree.h"
#include "ops/refresh.h"

struct volume_sink {
    struct sink sink;
    const struct task *task;
    char *top;
    json_t *unfinished; /* entries of directories */
    json_t *file;       /* the entry that is being written, or NULL */
    struct handle *handle;
    int64_t offset;
};

static struct error *find(const struct volume_sink *self, const char *name, struct reached *end)
{
    g_autofree char *path = path_join(self->top, name);
    *end = (struct reached){0};
    if (*name && !path_is_safe(name))
        return error_new(ERROR_USAGE, "the request has no valid path");
    return reach_path(self->task, path, false, end);
}

static struct error *set_xattr(const struct task *task, int64_t ino, const char *name,
                               GBytes *value)
{
    if (acl_is_name(name))
        return fs_set_acl(task->fs, &task->actor, ino, name, value, true);
    if (!xattr_must_be_kept(name) && task->actor.uid != 0)
        return NULL;
    struct error *error = fs_setxattr(task->fs, &task->actor, ino, name, value, 0);
    return xattr_must_be_kept(name) ? error : error_ignore(error, ERROR_PERMANENT);
}

static struct error *replace_xattrs(const struct task *task, int64_t ino, json_t *xattrs)
{
    struct journal *journal = tree_enter_to_read(task->fs->tree);
    g_autoptr(GPtrArray) present = xattrs_of(journal, ino);
    TRY(journal_leave(journal, NULL));
    FOR_EACH(struct xattr, xattr, present)
        if (xattr_must_be_kept(xattr->name))
            TRY(set_xattr(task, ino, xattr->name, NULL));
    FOR_ITEMS(xattr, xattrs) {
        g_autofree char *name = text_in(xattr, "name");
        g_autoptr(GBytes) value = bytes_in(xattr, "value");
        TRY(name ? set_xattr(task, ino, name, value) : NULL);
    }
    return NULL;
}

/* No kernel checks who may be given a file, so this does. */
static struct error *set_attributes(const struct volume_sink *self, json_t *entry)
{
    const struct actor *actor = &self->task->actor;
    g_autofree char *name = inventory_path("", entry);
    struct reached found;
    TRY(find(self, name, &found));
    if (json_object_get(entry, "xattrs"))
        TRY(replace_xattrs(self->task, found.node.ino, json_object_get(entry, "xattrs")));
    struct node node = {.mode = number_in(entry, "mode"),
                        .uid = number_in(entry, "uid"),
                        .gid = number_in(entry, "gid"),
                        .atime = number_in(entry, "atime"),
                        .mtime = number_in(entry, "mtime")};
    bool names_group = json_object_get(entry, "gid"), names_owner = json_object_get(entry, "uid");
    bool group =
        !names_group || actor->uid == 0 || actor->gid == node.gid || group_member(node.gid);
    bool owner = !names_owner || actor->uid == 0 || actor->uid == node.uid;
    node.mode = safe_mode(node.mode, owner && group, group);
    unsigned changes =
        (json_object_get(entry, "mtime") ? SET_ATIME | SET_MTIME : 0) |
        (json_object_get(entry, "mode") && !S_ISLNK(found.node.mode) ? SET_MODE : 0) |
        (names_owner && owner ? SET_UID : 0) | (names_group && group ? SET_GID : 0);
    return changes ? fs_setattr(self->task->fs, actor, found.node.ino, NULL, changes, &node) : NULL;
}

static struct error *finish_file(struct volume_sink *self, struct error *error)
{
    json_auto_t *file = g_steal_pointer(&self->file);
    if (!file)
        return error;
    error = error ?: fs_flush(self->handle);
    fs_release(self->handle);
    return error ?: set_attributes(self, file);
}

static struct error *make_link(const struct volume_sink *self, struct tree_name name,
                               const char *first)
{
    const struct task *task = self->task;
    struct reached original;
    struct fs_entry made;
    TRY(find(self, first, &original));
    TRY(fs_link(task->fs, &task->actor, original.node.ino, name.parent, name.name, &made));
    fs_forget(task->fs, made.id, 1);
    return NULL;
}

static struct error *make(struct volume_sink *self, struct tree_name name, json_t *entry)
{
    const struct task *task = self->task;
    uint32_t type = number_in(entry, "mode") & S_IFMT;
    g_autofree char *target = text_in(entry, "target");
    struct new_node what = {type | (S_ISLNK(type) ? ACCESSPERMS : S_IRWXU),
                            number_in(entry, "rdev"), .target = target};
    struct fs_entry made;
    if (!type || !target != !S_ISLNK(type))
        return error_new(ERROR_USAGE, "the request has no valid type");
    TRY(fs_make(task->fs, &task->actor, name.parent, name.name, &what, &made,
                S_ISREG(type) ? &self->handle : NULL));
    fs_forget(task->fs, made.id, 1);
    if (!S_ISREG(type))
        return S_ISDIR(type) ? NULL : set_attributes(self, entry);
    self->file = json_incref(entry);
    self->offset = 0;
    return NULL;
}

static struct error *change(struct volume_sink *self, const char *name, json_t *entry)
{
    const struct task *task = self->task;
    g_autofree char *path = path_join(self->top, name), *first = text_in(entry, "same_as");
    struct reached found;
    TRY(find(self, name, &found));
    struct tree_name at = {found.parent, path_name(path)};
    bool is_directory = has_word(entry, "type", "directory");
    if (flag_in(entry, "remove"))
        return fs_remove(task->fs, &task->actor, at.parent, at.name, is_directory);
    if (is_directory)
        json_array_append(self->unfinished, entry);
    if (flag_in(entry, "keep"))
        return is_directory ? NULL : set_attributes(self, entry);
    return first ? make_link(self, at, first) : make(self, at, entry);
}

static struct error *take_entry(struct sink *sink, json_t *entry)
{
    struct volume_sink *self = (struct volume_sink *)sink;
    g_autofree char *name = inventory_path("", entry);
    TRY(finish_file(self, NULL) ?: task_check(self->task));
    struct error *error = change(self, name, entry);
    return *name ? error_wrap(error, "%s", name) : error;
}

static struct error *take_bytes(struct sink *sink, const void *data, size_t size)
{
    struct volume_sink *self = (struct volume_sink *)sink;
    bool stale;
    if (!self->file)
        return error_new(ERROR_USAGE, "bytes have come for no file");
    TRY(task_check(self->task));
    TRY(fs_write(self->handle, &self->task->actor, data, size, self->offset, &stale));
    self->offset += (int64_t)size;
    return NULL;
}

/* Directories come last and children first, since filling one changes its time. */
static struct error *end(struct sink *sink, struct error *error)
{
    g_autofree struct volume_sink *self = (struct volume_sink *)sink;
    error = finish_file(self, error);
    for (size_t i = json_array_size(self->unfinished); !error && i-- > 0;)
        error = set_attributes(self, json_array_get(self->unfinished, i));
    json_decref(self->unfinished);
    g_free(self->top);
    return error ?: fs_settle(self->task->fs);
}

struct sink *sink_to_volume(const struct task *task, const char *top)
{
    return &NEW(struct volume_sink, {take_entry, take_bytes, end}, task, g_strdup(top),
                .unfinished = json_array())
                ->sink;
}
