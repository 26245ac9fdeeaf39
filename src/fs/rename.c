/* A rename is one transaction that touches two names, whatever lies below them. */
#include <stdio.h>

#include "fs/files.h"
#include "fs/losses.h"
#include "fs/names.h"
#include "fs/order.h"
#include "journal/queue.h"
#include "tree/guards.h"

static struct error *check_replacement(const struct fs *fs, const struct node *source,
                                       const struct node *target)
{
    if (S_ISDIR(source->mode) != S_ISDIR(target->mode))
        return error_posix(S_ISDIR(target->mode) ? EISDIR : ENOTDIR);
    if (S_ISDIR(target->mode) && (!target->listed || tree_has_children(fs->journal, target->ino)))
        return error_posix(ENOTEMPTY);
    return NULL;
}

static struct error *move_node(const struct fs *fs, struct tree_name to, struct node *node,
                               bool lost, int64_t now)
{
    node->ctime = now;
    node_save(fs->journal, node);
    name_add(fs->tree, to, node, now);
    return losses_note_name(fs, to, node, lost);
}

struct error *rename_now(const struct fs *fs, const struct actor *actor, struct tree_name from,
                         struct tree_name to, unsigned flags)
{
    struct node source, target, parent;
    bool exchange = flags & RENAME_EXCHANGE;
    bool exists = node_get(fs->journal, entry_find(fs->journal, to.parent, to.name), &target);
    if (!node_get(fs->journal, entry_find(fs->journal, from.parent, from.name), &source) ||
        (exchange && !exists))
        return error_posix(ENOENT);
    if (exists && (flags & RENAME_NOREPLACE))
        return error_posix(EEXIST);
    if (source.ino == target.ino)
        return NULL;
    TRY(name_check_new(fs->journal, to, &parent));
    if (name_is_reserved(from) && !tree_is_changed_behind_kernel(fs->journal))
        return error_posix(EPERM);
    TRY(check_same_tree(&source, &parent));
    TRY(check_movable(fs->journal, &source));
    if (exists)
        TRY(check_movable(fs->journal, &target));
    if ((S_ISDIR(source.mode) && lies_below(fs->journal, to.parent, source.ino)) ||
        (exchange && S_ISDIR(target.mode) && lies_below(fs->journal, from.parent, target.ino)))
        return error_posix(EINVAL);
    if (exists && !exchange) {
        TRY(check_replacement(fs, &source, &target));
        name_unlink(fs->journal, actor, to, &target, "replaced");
    }
    g_autofree char *old_path = event_path(fs->journal, from);
    g_autofree char *new_path = event_path(fs->journal, to);
    int64_t now = clock_wall();
    bool source_lost = losses_has(fs, source.ino);
    losses_end(fs, from);
    name_remove(fs->journal, from, &source, now);
    if (exchange) {
        bool target_lost = losses_has(fs, target.ino);
        name_remove(fs->journal, to, &target, now);
        TRY(move_node(fs, from, &target, target_lost, now));
    }
    TRY(move_node(fs, to, &source, source_lost, now));
    emit(fs->journal, actor, &source,
         (struct event){.op = exchange ? "exchange" : "rename", .path = old_path, .to = new_path});
    return NULL;
}

/* A file's new name must never show less than was written before the rename. Only its listing shows
 * that a directory is another volume. What is found below one after its rename would all have to be
 * in the rename's commit. */
static struct error *prepare_to_move(const struct fs *fs, const struct node *node)
{
    if (node_moves_file_by_file(fs->store, node))
        return listings_glance_below(fs->listings, node->ino);
    if (S_ISDIR(node->mode))
        return listings_glance(fs->listings, node->ino);
    return files_seal(fs->files, node->ino);
}

struct error *fs_rename(const struct fs *fs, const struct actor *actor, struct tree_name from,
                        struct tree_name to, unsigned flags)
{
    struct node source, target = {0};
    if (flags && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE)
        return error_posix(EINVAL);
    TRY(tree_check_writable(fs->tree));
    TRY(visit_parent(fs, from));
    TRY(visit_parent(fs, to));
    TRY(tree_read_child(fs->tree, from.parent, from.name, &source));
    if (S_ISDIR(source.mode) || flags == RENAME_EXCHANGE)
        TRY(tree_read_child(fs->tree, to.parent, to.name, &target));
    TRY(prepare_to_move(fs, &source));
    if (flags == RENAME_EXCHANGE)
        TRY(prepare_to_move(fs, &target));
    else if (!flags)
        TRY(listings_visit(fs->listings, target.ino));
    TRY(order_enter(fs, ORDER_USUAL));
    if (node_moves_file_by_file(fs->store, &source))
        queue_cut_before_move(fs->journal, source.ino);
    return journal_leave(fs->journal, rename_now(fs, actor, from, to, flags));
}
