/* Keeps this volume's writer out of another volume that lies inside it. All of that directory is
 * read-only, since its snapshots share their content with its plain files. */
#include "journal/nested.h"
#include "fs/in_use.h"

static struct error *belongs_to_other(struct fs *fs, int64_t volume)
{
    g_autofree char *path = tree_path(fs->journal, volume);
    return error_new(ERROR_READ_ONLY,
                     "/%s is another stagefs volume: change it through a mount of its own, or "
                     "delete it straight on the store",
                     path ?: "");
}

struct error *check_outside_nested(struct fs *fs, int64_t ino)
{
    g_autoptr(GArray) volumes = nested_volumes(fs->journal);
    g_autoptr(GPtrArray) names = volumes->len ? entries_of(fs->journal, ino) : NULL;
    for (unsigned i = 0; i < volumes->len; i++) {
        int64_t volume = g_array_index(volumes, int64_t, i);
        if (volume == ino)
            return belongs_to_other(fs, volume);
        FOR_EACH(struct entry, entry, names)
            if (lies_below(fs, entry->parent, volume))
                return belongs_to_other(fs, volume);
    }
    return NULL;
}

struct error *check_movable(struct fs *fs, const struct node *node)
{
    g_autoptr(GArray) volumes = S_ISDIR(node->mode) ? nested_volumes(fs->journal) : NULL;
    for (unsigned i = 0; volumes && i < volumes->len; i++)
        if (lies_below(fs, g_array_index(volumes, int64_t, i), node->ino))
            return belongs_to_other(fs, g_array_index(volumes, int64_t, i));
    TRY(check_no_run_below(fs, node));
    return check_outside_nested(fs, node->ino);
}
