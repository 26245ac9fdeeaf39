#include "plan/obstacles.h"
#include "base/scope.h"

struct obstacles {
    GHashTable *paths;   /* that a failed step should have changed */
    GHashTable *parents; /* of those, up to the root */
    GHashTable *inodes;
    bool folds_case;
};

struct obstacles *obstacles_new(bool folds_case)
{
    return NEW(struct obstacles, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
               g_hash_table_new(NULL, NULL), folds_case);
}

void obstacles_free(struct obstacles *obstacles)
{
    g_hash_table_unref(obstacles->paths);
    g_hash_table_unref(obstacles->parents);
    g_hash_table_unref(obstacles->inodes);
    g_free(obstacles);
}

static char *key_of(const struct obstacles *obstacles, const char *path)
{
    return obstacles->folds_case ? path_fold(path) : g_strdup(path);
}

static void add_path(struct obstacles *obstacles, const char *path)
{
    if (!path)
        return;
    g_autofree char *above = key_of(obstacles, path);
    g_hash_table_add(obstacles->paths, g_strdup(above));
    for (bool more = true; more;) {
        more = path_pop(above);
        g_hash_table_add(obstacles->parents, g_strdup(above));
    }
}

void obstacles_add(struct obstacles *obstacles, const struct step *failed)
{
    add_path(obstacles, failed->to);
    add_path(obstacles, failed->from ? failed->from->path : NULL);
    if (failed->ino)
        g_hash_table_add(obstacles->inodes, GSIZE_TO_POINTER(failed->ino));
}

static bool leads_through(const struct obstacles *obstacles, const char *path)
{
    g_autofree char *above = key_of(obstacles, path);
    do
        if (g_hash_table_contains(obstacles->paths, above))
            return true;
    while (path_pop(above));
    return false;
}

static bool has_below(const struct obstacles *obstacles, const char *directory)
{
    g_autofree char *key = key_of(obstacles, directory);
    return g_hash_table_contains(obstacles->parents, key);
}

bool obstacles_block(const struct obstacles *obstacles, const struct step *step)
{
    if (g_hash_table_size(obstacles->paths) == 0)
        return false;
    if (step->to && leads_through(obstacles, step->to))
        return true;
    if (step->from &&
        (leads_through(obstacles, step->from->path) || has_below(obstacles, step->from->path)))
        return true;
    /* A file's old content stays until its new content has a name. */
    if (step->op == STEP_DELETE && step->from)
        return g_hash_table_contains(obstacles->inodes, GSIZE_TO_POINTER(step->from->ino));
    g_autofree char *parent =
        step->phase == PHASE_MARKERS && step->to ? path_parent(step->to) : NULL;
    return parent && has_below(obstacles, parent);
}
