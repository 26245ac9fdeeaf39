/* A rename is one transaction that touches two names, whatever lies below them. */
#include <stdio.h>

#include "fs/internal.h"

bool lies_below(struct fs *fs, int64_t directory, int64_t ancestor)
{
    for (int depth = 0; directory && depth <= TREE_MAX_DEPTH; depth++) {
        if (directory == ancestor)
            return true;
        directory = tree_parent(fs->journal, directory);
    }
    return false;
}

static struct error *check_replacement(struct fs *fs, const struct node *source,
                                       const struct node *target)
{
    if (S_ISDIR(source->mode) != S_ISDIR(target->mode))
        return error_posix(S_ISDIR(target->mode) ? EISDIR : ENOTDIR);
    if (S_ISDIR(target->mode) && (!target->listed || tree_has_children(fs->journal, target->ino)))
        return error_posix(ENOTEMPTY);
    return NULL;
}

static void move_node(struct fs *fs, struct fs_name to, struct node *node, int64_t now)
{
    node->ctime = now;
    node_save(fs, node);
    name_add(fs, to, node, now);
}

struct error *rename_now(struct fs *fs, const struct actor *actor, struct fs_name from,
                         struct fs_name to, unsigned flags)
{
    struct node source, target;
    bool exchange = flags & RENAME_EXCHANGE;
    bool exists = node_get(fs->journal, entry_find(fs->journal, to.parent, to.name), &target);
    if (!node_get(fs->journal, entry_find(fs->journal, from.parent, from.name), &source) ||
        (exchange && !exists))
        return error_posix(ENOENT);
    if (exists && (flags & RENAME_NOREPLACE))
        return error_posix(EEXIST);
    if (source.ino == target.ino)
        return NULL;
    TRY(check_new_name(fs, to));
    if (is_reserved(from) && !fs->behind_kernel)
        return error_posix(EPERM);
    TRY(check_same_tree(fs, &source, to.parent));
    TRY(check_movable(fs, &source));
    if (exists)
        TRY(check_movable(fs, &target));
    if ((S_ISDIR(source.mode) && lies_below(fs, to.parent, source.ino)) ||
        (exchange && S_ISDIR(target.mode) && lies_below(fs, from.parent, target.ino)))
        return error_posix(EINVAL);
    if (exists && !exchange) {
        TRY(check_replacement(fs, &source, &target));
        name_unlink(fs, actor, to, &target, "replaced");
    }
    g_autofree char *old_path = event_path(fs, from);
    g_autofree char *new_path = event_path(fs, to);
    int64_t now = clock_wall();
    name_remove(fs, from, &source, now);
    if (exchange) {
        name_remove(fs, to, &target, now);
        move_node(fs, from, &target, now);
    }
    move_node(fs, to, &source, now);
    emit(fs, actor, &source,
         (struct event){.op = exchange ? "exchange" : "rename", .path = old_path, .to = new_path});
    return NULL;
}

static struct error *visit_both(struct fs *fs, struct fs_name from, struct fs_name to,
                                unsigned flags)
{
    if ((flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)) ||
        flags == (RENAME_NOREPLACE | RENAME_EXCHANGE))
        return error_posix(EINVAL);
    TRY(check_writable(fs));
    TRY(visit_parent(fs, from));
    struct node source;
    if (node_get(fs->journal, entry_find(fs->journal, from.parent, from.name), &source) &&
        !S_ISDIR(source.mode))
        await_publisher(fs);
    TRY(visit_parent(fs, to));
    /* Only its listing shows that a directory is another volume. */
    listing_glance(fs, entry_find(fs->journal, from.parent, from.name));
    if (flags & RENAME_EXCHANGE)
        listing_glance(fs, entry_find(fs->journal, to.parent, to.name));
    return flags ? NULL : listing_visit(fs, entry_find(fs->journal, to.parent, to.name));
}

struct error *fs_rename(struct fs *fs, const struct actor *actor, struct fs_name from,
                        struct fs_name to, unsigned flags)
{
    journal_enter(fs->journal);
    struct error *error = visit_both(fs, from, to, flags);
    int64_t source = entry_find(fs->journal, from.parent, from.name);
    int64_t target = flags & RENAME_EXCHANGE ? entry_find(fs->journal, to.parent, to.name) : 0;
    if (!error && (file_find(fs, source) || file_find(fs, target))) {
        /* A file's new name must never show less than was written before the rename. */
        TRY(journal_leave(fs->journal, NULL));
        TRY(seal_if_open(fs, source));
        TRY(seal_if_open(fs, target));
        journal_enter(fs->journal);
    }
    return journal_leave(fs->journal, error ? error : rename_now(fs, actor, from, to, flags));
}
