#include "fs/losses.h"

#include "base/scope.h"
#include "journal/seals.h"
#include "plan/plan.h"
#include "tree/guards.h"

struct losses {
    atomic_bool possible; /* never cleared, since a transaction that ends a loss may yet fail */
};

struct losses *losses_new(struct journal *journal)
{
    g_autoptr(GPtrArray) names = lost_writes(journal);
    return NEW(struct losses, names->len > 0);
}

void losses_add(const struct fs *fs, int64_t ino)
{
    fs->losses->possible = true;
    lost_write_add(fs->journal, ino);
}

void losses_end(const struct fs *fs, struct tree_name name)
{
    if (fs->losses->possible)
        lost_write_delete(fs->journal, name.parent, name.name);
}

/* Clones lie below the root, but are no part of it. */
struct error *losses_check_below(const struct fs *fs, int64_t directory)
{
    if (!fs->losses->possible)
        return NULL;
    struct node above, parent;
    node_get(fs->journal, directory, &above);
    g_autoptr(GPtrArray) names = lost_writes(fs->journal);
    FOR_EACH(struct entry, lost, names) {
        node_get(fs->journal, lost->parent, &parent);
        if (parent.tx != above.tx || !lies_below(fs->journal, lost->parent, directory))
            continue;
        g_autofree char *path = event_path(fs->journal, (struct tree_name){parent.ino, lost->name});
        return error_new(ERROR_PERMANENT,
                         "the last write of %s was lost, so its directory is not complete: write "
                         "that file again, or delete it or its directory",
                         path);
    }
    return NULL;
}

struct error *losses_check_marker(const struct fs *fs, struct tree_name name)
{
    return fs->losses->possible && plan_is_marker(name.name) ? losses_check_below(fs, name.parent)
                                                             : NULL;
}

struct error *losses_end_file(const struct fs *fs, int64_t ino)
{
    if (!fs->losses->possible)
        return NULL;
    journal_enter_briefly(fs->journal);
    g_autoptr(GPtrArray) names = entries_of(fs->journal, ino);
    FOR_EACH(struct entry, entry, names)
        lost_write_delete(fs->journal, entry->parent, entry->name);
    return journal_leave(fs->journal, NULL);
}

struct error *losses_check_file(const struct fs *fs, int64_t ino)
{
    if (!fs->losses->possible)
        return NULL;
    struct error *error = NULL;
    journal_enter_briefly(fs->journal);
    g_autoptr(GPtrArray) names = entries_of(fs->journal, ino);
    FOR_EACH(struct entry, entry, names)
        error = error ?: losses_check_marker(fs, (struct tree_name){entry->parent, entry->name});
    return journal_leave(fs->journal, error);
}
