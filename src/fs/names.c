/* Looking up, making and removing names. */
#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "fs/acls.h"
#include "fs/in_use.h"
#include "fs/internal.h"

static struct error *look_up(struct fs *fs, struct fs_name name, struct fs_entry *entry)
{
    struct node node;
    TRY(visit_parent(fs, name));
    int64_t ino = entry_find(fs->journal, name.parent, name.name);
    if (ino && node_get(fs->journal, ino, &node)) {
        entry_describe(fs, &node, entry);
        entry_count(fs, entry);
    }
    return NULL;
}

struct error *fs_lookup(struct fs *fs, int64_t parent, const char *name, struct fs_entry *entry)
{
    *entry = (struct fs_entry){0};
    journal_enter(fs->journal);
    return journal_leave(fs->journal, look_up(fs, (struct fs_name){parent, name}, entry));
}

struct error *fs_readlink(struct fs *fs, int64_t id, char **target)
{
    journal_enter(fs->journal);
    *target = node_target(fs->journal, id_to_ino(fs, id));
    return journal_leave(fs->journal, *target ? NULL : error_posix(EINVAL));
}

static struct error *check_free_name(struct fs *fs, struct fs_name name)
{
    TRY(check_writable(fs));
    TRY(check_new_name(fs, name));
    return entry_find(fs->journal, name.parent, name.name) ? error_posix(EEXIST) : NULL;
}

const char *op_of_making(uint32_t mode)
{
    return S_ISREG(mode) ? "create" : S_ISDIR(mode) ? "mkdir" : S_ISLNK(mode) ? "symlink" : "mknod";
}

struct error *make_now(struct fs *fs, const struct actor *actor, struct fs_name name,
                       const struct new_node *what, struct node *node)
{
    struct node parent;
    TRY(check_free_name(fs, name));
    TRY(node_load(fs, name.parent, &parent));
    bool inherits_group = parent.mode & S_ISGID, directory = S_ISDIR(what->mode);
    int64_t now = clock_wall();
    *node = (struct node){.ino = journal_new_id(fs->journal),
                          .mode = what->mode | (inherits_group && directory ? S_ISGID : 0),
                          .uid = actor->uid,
                          .gid = inherits_group ? parent.gid : actor->gid,
                          .nlink = directory ? 2 : 1,
                          .rdev = what->rdev,
                          .size = what->target ? (int64_t)strlen(what->target) : 0,
                          .atime = now,
                          .mtime = now,
                          .ctime = now,
                          .listed = directory,
                          .tx = parent.tx};
    acls_inherit(fs->journal, parent.ino, node, what->umask);
    node_save(fs, node);
    if (what->target)
        node_set_target(fs->journal, node->ino, what->target);
    name_add(fs, name, node, now);
    g_autofree char *path = event_path(fs, name);
    emit(fs, actor, node,
         (struct event){.op = op_of_making(what->mode), .path = path, .detail = what->target});
    return NULL;
}

/* Nobody else can know the inode yet, so the file's own lock is not needed. */
static struct handle *open_new_file(struct fs *fs, const struct actor *actor,
                                    const struct node *node, struct draft *draft)
{
    struct file *file = file_hold(fs, node->ino);
    file->draft = draft;
    file->author = *actor;
    file->mtime = file->ctime = node->mtime;
    file->writers++;
    struct handle *handle = handle_new(file, actor, true);
    handle->writing = true;
    return handle;
}

struct error *fs_make(struct fs *fs, const struct actor *actor, int64_t parent, const char *name,
                      const struct new_node *what, struct fs_entry *entry, struct handle **result)
{
    struct node node = {0};
    struct handle *handle = NULL;
    journal_enter(fs->journal);
    await_publisher(fs);
    struct error *error = visit_parent(fs, (struct fs_name){parent, name});
    error = error ? error : make_now(fs, actor, (struct fs_name){parent, name}, what, &node);
    struct draft *draft =
        !error && S_ISREG(node.mode) ? draft_begin(fs->content, node.ino, 0, 0) : NULL;
    error = journal_commit(fs->journal, error);
    if (!error) {
        handle = draft ? open_new_file(fs, actor, &node, draft) : NULL;
        if (S_ISDIR(node.mode))
            listing_mark_fresh(fs, node.ino);
        entry_describe(fs, &node, entry);
        entry_count(fs, entry);
    }
    error = journal_leave(fs->journal, error);
    if (draft && !handle)
        draft_discard(draft, true);
    if (result)
        *result = handle;
    else if (handle)
        fs_release(handle);
    return error;
}

struct error *link_now(struct fs *fs, const struct actor *actor, int64_t ino, struct fs_name name,
                       struct node *node)
{
    TRY(check_free_name(fs, name));
    TRY(node_load(fs, ino, node));
    TRY(check_same_tree(fs, node, name.parent));
    TRY(check_outside_nested(fs, ino));
    if (S_ISDIR(node->mode) || node->nlink == 0)
        return error_posix(node->nlink ? EPERM : ENOENT);
    if (node->nlink >= MAX_LINKS)
        return error_posix(EMLINK);
    g_autofree char *path = event_path_of(fs, ino);
    g_autofree char *to = event_path(fs, name);
    node->nlink++;
    node->ctime = clock_wall();
    node_save(fs, node);
    name_add(fs, name, node, node->ctime);
    emit(fs, actor, node, (struct event){.op = "link", .path = path, .to = to});
    return NULL;
}

struct error *fs_link(struct fs *fs, const struct actor *actor, int64_t id, int64_t parent,
                      const char *name, struct fs_entry *entry)
{
    struct node node;
    TRY(seal_if_open(fs, id));
    journal_enter(fs->journal);
    await_publisher(fs);
    struct error *error = visit_parent(fs, (struct fs_name){parent, name});
    error = error ? error : link_now(fs, actor, id, (struct fs_name){parent, name}, &node);
    error = journal_commit(fs->journal, error);
    if (!error) {
        entry_describe(fs, &node, entry);
        entry_count(fs, entry);
    }
    return journal_leave(fs->journal, error);
}

static struct error *remove_name(struct fs *fs, const struct actor *actor, struct fs_name name,
                                 bool directory)
{
    struct node node;
    TRY(check_writable(fs));
    await_publisher(fs);
    TRY(visit_parent(fs, name));
    if (is_reserved(name))
        return error_posix(EPERM);
    if (directory)
        TRY(listing_visit(fs, entry_find(fs->journal, name.parent, name.name)));
    if (!node_get(fs->journal, entry_find(fs->journal, name.parent, name.name), &node))
        return error_posix(ENOENT);
    TRY(node_load_to_change(fs, node.ino, &node));
    if (S_ISDIR(node.mode) != directory)
        return error_posix(directory ? ENOTDIR : EISDIR);
    if (directory && (!node.listed || tree_has_children(fs->journal, node.ino)))
        return error_posix(ENOTEMPTY);
    TRY(check_no_run_below(fs, &node));
    name_unlink(fs, actor, name, &node, NULL);
    return NULL;
}

struct error *fs_remove(struct fs *fs, const struct actor *actor, int64_t parent, const char *name,
                        bool directory)
{
    journal_enter(fs->journal);
    return journal_leave(fs->journal,
                         remove_name(fs, actor, (struct fs_name){parent, name}, directory));
}
