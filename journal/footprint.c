#include "journal/footprint.h"

#include "base/path.h"
#include "base/scope.h"
#include "journal/clones.h"

/* The path with each name as the store holds it, as far as the tree has it. */
static char *stored_path(struct journal *journal, const char *path)
{
    if (!*path)
        return g_strdup("");
    g_autofree char *parent = path_parent(path), *above = stored_path(journal, parent);
    int64_t directory = tree_resolve(journal, parent);
    const char *name = path_name(path);
    g_autoptr(GPtrArray) names = entries_of(journal, entry_find(journal, directory, name));
    FOR_EACH(struct entry, entry, names)
        if (entry->parent == directory && g_str_equal(entry->name, name))
            return path_join(above, entry_stored_name(entry));
    return path_join(above, name);
}

struct place *footprint_own_place(struct journal *journal, const char *path)
{
    struct node node;
    g_autofree char *key = stored_path(journal, path);
    g_autoptr(place_t) place = place_get(journal, key);
    bool own = place && node_get(journal, tree_resolve(journal, path), &node) &&
               place->ino == node.ino && place->version == node.version;
    return own ? g_steal_pointer(&place) : NULL;
}

struct footprint {
    struct journal *journal;
    GPtrArray *spots;
    GHashTable *seen; /* keys */
};

static void spot_free(void *pointer)
{
    struct spot *spot = pointer;
    g_free(spot->directory);
    g_free(spot->name);
    g_free(spot);
}

static void add_key(const struct footprint *footprint, const char *key, bool directory)
{
    g_autofree char *parent = path_parent(key);
    if ((!directory && g_hash_table_contains(footprint->seen, parent)) ||
        !g_hash_table_add(footprint->seen, g_strdup(key)))
        return;
    struct spot spot = {g_strdup(directory ? key : parent),
                        directory ? NULL : g_strdup(path_name(key))};
    g_ptr_array_add(footprint->spots, g_memdup2(&spot, sizeof spot));
}

static void add_tree(const struct footprint *footprint, int64_t ino, const char *key)
{
    struct journal *journal = footprint->journal;
    struct node node;
    node_get(journal, ino, &node);
    add_key(footprint, key, S_ISDIR(node.mode));
    g_autoptr(place_t) own = place_get(journal, key);
    g_autoptr(GPtrArray) places =
        own && own->ino == ino ? places_new() : places_of_inode(journal, ino);
    FOR_EACH(struct place, place, places)
        if (!path_within(place->path, ".stagefs"))
            add_key(footprint, place->path, place->kind == PLACE_DIRECTORY);
    g_autoptr(GPtrArray) entries = entries_in(journal, S_ISDIR(node.mode) ? ino : 0, "", -1);
    FOR_EACH(struct entry, entry, entries) {
        g_autofree char *below = path_join(key, entry_stored_name(entry));
        if (entry->ino != CLONES_INO)
            add_tree(footprint, entry->ino, below);
    }
}

GPtrArray *footprint_of(struct journal *journal, const char *path)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct footprint footprint = {journal, g_ptr_array_new_with_free_func(spot_free), seen};
    g_autofree char *first_missing = g_strdup(path);
    for (g_autofree char *above = path_parent(path); !tree_resolve(journal, above) && *above;
         path_pop(above))
        path_pop(first_missing);
    g_autofree char *key = stored_path(journal, first_missing);
    int64_t ino = tree_resolve(journal, path);
    if (ino)
        add_tree(&footprint, ino, key);
    else
        add_key(&footprint, key, false);
    return footprint.spots;
}
