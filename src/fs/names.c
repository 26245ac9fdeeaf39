#include "fs/names.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "fs/files.h"
#include "fs/following.h"
#include "fs/losses.h"
#include "fs/order.h"
#include "fs/reverts.h"
#include "journal/clones.h"
#include "journal/marker_globs.h"
#include "tree/guards.h"

/* As on ext4. All names of an inode share one line of a record. */
#define MAX_LINKS 65000

struct error *visit_parent(const struct fs *fs, struct tree_name name)
{
    if (strlen(name.name) > NAME_MAX)
        return error_posix(ENAMETOOLONG);
    if (!path_name_is_safe(name.name))
        return error_posix(EINVAL);
    reverts_await(fs);
    return listings_visit(fs->listings, name.parent);
}

struct error *check_same_tree(const struct node *node, const struct node *directory)
{
    return directory->tx == node->tx ? NULL : error_posix(EXDEV);
}

/* Counts the lookup before the lock is given up, so that no change goes by unannounced. */
static struct error *hand_out(const struct fs *fs, struct journal *journal, struct error *error,
                              struct fs_entry *entry)
{
    error = journal_end_transaction(journal, error);
    if (!error && entry->node.ino) {
        entry->id = inodes_describe(fs->inodes, &entry->node);
        inodes_count_lookup(fs->inodes, entry->node.ino);
    }
    return journal_leave(journal, error);
}

struct error *fs_lookup(const struct fs *fs, int64_t parent, const char *name,
                        struct fs_entry *entry)
{
    *entry = (struct fs_entry){0};
    TRY(visit_parent(fs, (struct tree_name){parent, name}));
    struct journal *journal = tree_enter_to_read(fs->tree);
    int64_t ino = entry_find(journal, parent, name);
    if (ino)
        node_get(journal, ino, &entry->node);
    TRY(hand_out(fs, journal, NULL, entry));
    return ino || !fs->content->options.following ? NULL : following_miss(fs, parent);
}

struct error *fs_lookup_id(const struct fs *fs, int64_t id, bool parent, struct fs_entry *entry)
{
    *entry = (struct fs_entry){0};
    reverts_await(fs);
    struct journal *journal = tree_enter_to_read(fs->tree);
    int64_t ino = inodes_shown_number(id);
    struct node *node = &entry->node;
    bool found = node_get(journal, parent ? tree_parent(journal, ino) : ino, node) &&
                 node->nlink > 0 && !node->tx && node->ino != CLONES_INO &&
                 (parent || inodes_describe(fs->inodes, node) == id);
    return hand_out(fs, journal, found ? NULL : error_posix(ENOENT), entry);
}

struct error *fs_readlink(const struct fs *fs, int64_t id, char **target)
{
    struct journal *journal = tree_enter_to_read(fs->tree);
    *target = node_target(journal, inodes_number(fs->inodes, id));
    return journal_leave(journal, *target ? NULL : error_posix(EINVAL));
}

static struct error *take_free_name(const struct fs *fs, struct tree_name name, uint32_t mode,
                                    struct node *parent)
{
    TRY(tree_check_writable(fs->tree));
    TRY(name_check_new(fs->journal, name, parent));
    if (entry_find(fs->journal, name.parent, name.name))
        return error_posix(EEXIST);
    losses_end(fs, name);
    return S_ISREG(mode) ? losses_check_marker(fs, name) : NULL;
}

const char *op_of_making(uint32_t mode)
{
    return S_ISREG(mode) ? "create" : S_ISDIR(mode) ? "mkdir" : S_ISLNK(mode) ? "symlink" : "mknod";
}

struct error *make_now(const struct fs *fs, const struct actor *actor, struct tree_name name,
                       const struct new_node *what, struct node *node)
{
    struct node parent;
    TRY(take_free_name(fs, name, what->mode, &parent));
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
    node_inherit_acls(fs->journal, parent.ino, node, what->umask);
    node_save(fs->journal, node);
    if (what->target)
        node_set_target(fs->journal, node->ino, what->target);
    name_add(fs->tree, name, node, now);
    g_autofree char *path = event_path(fs->journal, name);
    emit(fs->journal, actor, node,
         (struct event){.op = op_of_making(what->mode), .path = path, .detail = what->target});
    return NULL;
}

/* A file is born at its seal, so until then a crash leaves nothing of it in the tree. A marker
 * waits for earlier seals all the same, so that its maker hears of a loss. */
static struct error *enter_to_make_file(const struct fs *fs, struct tree_name name)
{
    TRY(order_enter(fs, ORDER_UNBORN));
    if (!marker_in(fs->journal, name.parent, name.name).kind)
        return NULL;
    return journal_leave(fs->journal, NULL) ?: order_enter(fs, ORDER_USUAL);
}

static struct error *make_file(const struct fs *fs, const struct actor *actor,
                               struct tree_name name, const struct new_node *what,
                               struct fs_entry *entry, struct handle **handle)
{
    struct node *node = &entry->node;
    TRY(enter_to_make_file(fs, name));
    struct error *error = make_now(fs, actor, name, what, node);
    struct draft *draft = error ? NULL : draft_begin(fs->content, node->ino, 0, 0);
    error = journal_end_transaction(fs->journal, error);
    if (!error) {
        inodes_hold(fs->inodes, node->ino, true);
        inodes_begin_draft(fs->inodes, node);
    }
    error = hand_out(fs, fs->journal, error, entry);
    if (!error)
        *handle = files_open_new(fs->files, actor, node->ino, draft);
    else if (draft)
        draft_discard(draft, true);
    return error;
}

struct error *fs_make(const struct fs *fs, const struct actor *actor, int64_t parent,
                      const char *name, const struct new_node *what, struct fs_entry *entry,
                      struct handle **result)
{
    struct tree_name where = {parent, name};
    struct handle *handle = NULL;
    TRY(visit_parent(fs, where));
    if (S_ISREG(what->mode)) {
        TRY(make_file(fs, actor, where, what, entry, result ?: &handle));
        if (handle)
            fs_release(handle);
        return NULL;
    }
    TRY(order_enter(fs, ORDER_USUAL));
    TRY(hand_out(fs, fs->journal, make_now(fs, actor, where, what, &entry->node), entry));
    if (S_ISDIR(what->mode))
        listings_mark_fresh(fs->listings, entry->id);
    return NULL;
}

struct error *link_now(const struct fs *fs, const struct actor *actor, int64_t ino,
                       struct tree_name name, struct node *node)
{
    struct node parent;
    TRY(node_load(fs->journal, ino, node));
    TRY(take_free_name(fs, name, node->mode, &parent));
    TRY(check_same_tree(node, &parent));
    TRY(check_outside_nested(fs->journal, ino));
    if (S_ISDIR(node->mode) || node->nlink == 0)
        return error_posix(node->nlink ? EPERM : ENOENT);
    if (node->nlink >= MAX_LINKS)
        return error_posix(EMLINK);
    g_autofree char *path = event_path_of(fs->journal, ino);
    g_autofree char *to = event_path(fs->journal, name);
    node->nlink++;
    node->ctime = clock_wall();
    node_save(fs->journal, node);
    name_add(fs->tree, name, node, node->ctime);
    emit(fs->journal, actor, node, (struct event){.op = "link", .path = path, .to = to});
    return losses_note_name(fs, name, node, losses_has(fs, ino));
}

struct error *fs_link(const struct fs *fs, const struct actor *actor, int64_t id, int64_t parent,
                      const char *name, struct fs_entry *entry)
{
    struct tree_name where = {parent, name};
    TRY(visit_parent(fs, where));
    TRY(files_seal(fs->files, id));
    TRY(order_enter(fs, ORDER_USUAL));
    return hand_out(fs, fs->journal, link_now(fs, actor, id, where, &entry->node), entry);
}

static struct error *remove_name(const struct fs *fs, const struct actor *actor,
                                 struct tree_name name, bool directory)
{
    struct node node;
    TRY(tree_check_writable(fs->tree));
    if (name_is_reserved(name))
        return error_posix(EPERM);
    if (!node_get(fs->journal, entry_find(fs->journal, name.parent, name.name), &node))
        return error_posix(ENOENT);
    TRY(node_load_to_change(fs->journal, node.ino, &node));
    if (S_ISDIR(node.mode) != directory)
        return error_posix(directory ? ENOTDIR : EISDIR);
    if (directory && (!node.listed || tree_has_children(fs->journal, node.ino)))
        return error_posix(ENOTEMPTY);
    TRY(check_no_run_below(fs->journal, &node));
    losses_end(fs, name);
    name_unlink(fs->journal, actor, name, &node, NULL);
    return NULL;
}

struct error *fs_remove(const struct fs *fs, const struct actor *actor, int64_t parent,
                        const char *name, bool directory)
{
    struct tree_name where = {parent, name};
    struct node node = {0};
    TRY(visit_parent(fs, where));
    if (directory)
        TRY(tree_read_child(fs->tree, parent, name, &node));
    TRY(listings_visit(fs->listings, node.ino));
    TRY(order_enter(fs, ORDER_DELETION));
    return journal_leave(fs->journal, remove_name(fs, actor, where, directory));
}
