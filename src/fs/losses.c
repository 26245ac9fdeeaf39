#include "fs/losses.h"

#include "base/scope.h"
#include "journal/marker_globs.h"
#include "journal/seals.h"
#include "tree/guards.h"

struct losses {
    atomic_bool possible; /* never cleared, since a transaction that ends a loss may yet fail */
};

struct losses *losses_new(struct journal *journal)
{
    g_autoptr(GPtrArray) names = lost_writes(journal);
    return NEW(struct losses, names->len > 0);
}

bool losses_are_possible(const struct fs *fs)
{
    return fs->losses->possible;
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

bool losses_has(const struct fs *fs, int64_t ino)
{
    return fs->losses->possible && lost_write_exists(fs->journal, ino);
}

static struct error *refusal(const char *path)
{
    return error_new(ERROR_WRITE_LOST,
                     "the last write of %s was lost, so its directory is not complete: write "
                     "that file again, or delete it or its directory",
                     path);
}

static int64_t scope_of(struct journal *journal, int64_t directory, struct marker marker)
{
    for (int level = 1; level < marker.levels; level++)
        directory = tree_parent(journal, directory);
    return directory;
}

static int rank(struct marker marker)
{
    return marker.kind == MARKER_FLAG && !marker.is_series;
}

/* Of two markers in each other's scope, a lost one holds back only one of a higher rank. Otherwise
 * each would keep the other from being made again. */
static bool lets_pass(struct journal *journal, const struct entry *lost, struct tree_name name)
{
    struct marker marker = marker_in(journal, lost->parent, lost->name);
    return marker.kind && rank(marker) >= rank(marker_in(journal, name.parent, name.name)) &&
           lies_below(journal, name.parent, scope_of(journal, lost->parent, marker));
}

/* Without a marker, it is for the directory itself. Clones lie below the root, but are no part of
 * it.
 */
static struct error *check_below(struct journal *journal, int64_t directory,
                                 const struct tree_name *marker)
{
    struct node above, parent;
    node_get(journal, marker ? marker->parent : directory, &above);
    g_autoptr(GPtrArray) names = lost_writes(journal);
    FOR_EACH(struct entry, lost, names) {
        node_get(journal, lost->parent, &parent);
        if (parent.tx != above.tx || !lies_below(journal, parent.ino, directory) ||
            (marker && lets_pass(journal, lost, *marker)))
            continue;
        g_autofree char *path = event_path(journal, (struct tree_name){parent.ino, lost->name});
        return refusal(path);
    }
    return NULL;
}

struct error *losses_check_whole(const struct fs *fs, int64_t ino)
{
    if (!fs->losses->possible)
        return NULL;
    g_autofree char *path = losses_has(fs, ino) ? event_path_of(fs->journal, ino) : NULL;
    return path ? refusal(path) : check_below(fs->journal, ino, NULL);
}

struct error *losses_check_marker(const struct fs *fs, struct tree_name name)
{
    if (!fs->losses->possible)
        return NULL;
    struct marker marker = marker_in(fs->journal, name.parent, name.name);
    return marker.kind ? check_below(fs->journal, scope_of(fs->journal, name.parent, marker), &name)
                       : NULL;
}

struct error *losses_check_names(const struct fs *fs, int64_t ino)
{
    struct node node;
    if (!fs->losses->possible || !node_get(fs->journal, ino, &node) || !S_ISREG(node.mode))
        return NULL;
    g_autoptr(GPtrArray) names = entries_of(fs->journal, ino);
    FOR_EACH(struct entry, entry, names)
        TRY(losses_check_marker(fs, (struct tree_name){entry->parent, entry->name}));
    return NULL;
}

struct error *losses_note_name(const struct fs *fs, struct tree_name name, const struct node *node,
                               bool lost)
{
    losses_end(fs, name);
    if (lost)
        losses_add(fs, node->ino);
    if (S_ISDIR(node->mode) || (lost && marker_in(fs->journal, name.parent, name.name).kind))
        return losses_check_whole(fs, node->ino);
    return losses_check_marker(fs, name);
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
    journal_enter_briefly(fs->journal);
    return journal_leave(fs->journal, losses_check_names(fs, ino));
}
