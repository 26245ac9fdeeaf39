#include "tree/guards.h"

#include <errno.h>

#include "base/scope.h"
#include "journal/clones.h"
#include "journal/tree.h"

bool lies_below(struct journal *journal, int64_t directory, int64_t ancestor)
{
    for (int depth = 0; directory && depth <= TREE_MAX_DEPTH; depth++) {
        if (directory == ancestor)
            return true;
        directory = tree_parent(journal, directory);
    }
    return false;
}

static struct error *belongs_to_other(struct journal *journal, int64_t volume)
{
    g_autofree char *path = tree_path(journal, volume);
    return error_new(ERROR_READ_ONLY,
                     "/%s is another stagefs volume: change it through a mount of its own, or "
                     "delete it straight on the store",
                     path ?: "");
}

struct error *check_outside_nested(struct journal *journal, int64_t ino)
{
    g_autoptr(GArray) volumes = nested_volumes(journal);
    g_autoptr(GPtrArray) names = volumes->len ? entries_of(journal, ino) : NULL;
    for (unsigned i = 0; i < volumes->len; i++) {
        int64_t volume = g_array_index(volumes, int64_t, i);
        if (volume == ino)
            return belongs_to_other(journal, volume);
        FOR_EACH(struct entry, entry, names)
            if (lies_below(journal, entry->parent, volume))
                return belongs_to_other(journal, volume);
    }
    return NULL;
}

struct error *check_no_run_below(struct journal *journal, const struct node *node)
{
    g_autoptr(GArray) ids = S_ISDIR(node->mode) ? clone_ids(journal) : NULL;
    for (unsigned i = 0; ids && i < ids->len; i++) {
        struct clone clone;
        struct clone_origin first;
        clone_get(journal, g_array_index(ids, int64_t, i), &clone);
        g_autofree char *path = clone.path;
        if (clone.pins && clone_origin_get(journal, clone.root, &first) &&
            lies_below(journal, first.origin, node->ino))
            return error_new(ERROR_IN_USE,
                             "stagefs run is at work in /%s: try again once it has ended", path);
    }
    return NULL;
}

struct error *check_movable(struct journal *journal, const struct node *node)
{
    g_autoptr(GArray) volumes = S_ISDIR(node->mode) ? nested_volumes(journal) : NULL;
    for (unsigned i = 0; volumes && i < volumes->len; i++)
        if (lies_below(journal, g_array_index(volumes, int64_t, i), node->ino))
            return belongs_to_other(journal, g_array_index(volumes, int64_t, i));
    TRY(check_no_run_below(journal, node));
    return check_outside_nested(journal, node->ino);
}
