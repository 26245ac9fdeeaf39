#include "plan/obstacles.h"
#include "base/scope.h"

struct obstacles {
    GHashTable *paths;   /* that a failed step should have changed */
    GHashTable *parents; /* of those, up to the root */
    GHashTable *inodes;
    GHashTable *bound_inodes, *bound_paths; /* each to its transaction */
    GHashTable *refused;                    /* transactions */
    GHashTable *gathered;                   /* paths */
    bool folds_case;
};

static GHashTable *paths_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

struct obstacles *obstacles_new(bool folds_case)
{
    return NEW(struct obstacles, .paths = paths_new(), .parents = paths_new(),
               .inodes = g_hash_table_new(NULL, NULL), .bound_inodes = g_hash_table_new(NULL, NULL),
               .bound_paths = paths_new(), .refused = g_hash_table_new(NULL, NULL),
               .gathered = paths_new(), .folds_case = folds_case);
}

void obstacles_free(struct obstacles *obstacles)
{
    g_hash_table_unref(obstacles->paths);
    g_hash_table_unref(obstacles->parents);
    g_hash_table_unref(obstacles->inodes);
    g_hash_table_unref(obstacles->bound_inodes);
    g_hash_table_unref(obstacles->bound_paths);
    g_hash_table_unref(obstacles->refused);
    g_hash_table_unref(obstacles->gathered);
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

void obstacles_bind_inode(struct obstacles *obstacles, int64_t transaction, int64_t ino)
{
    g_hash_table_insert(obstacles->bound_inodes, KEY(ino), KEY(transaction));
}

void obstacles_bind_path(struct obstacles *obstacles, int64_t transaction, const char *path)
{
    g_hash_table_insert(obstacles->bound_paths, g_strdup(path), KEY(transaction));
}

void obstacles_note_gathering(struct obstacles *obstacles, const struct step *step)
{
    if (step->phase == PHASE_GATHER && step->to)
        g_hash_table_add(obstacles->gathered, g_strdup(step->to));
}

static void *transaction_of(const struct obstacles *obstacles, const struct step *step)
{
    int64_t ino = step->ino || !step->from ? step->ino : step->from->ino;
    void *transaction = g_hash_table_lookup(obstacles->bound_inodes, KEY(ino));
    g_autofree char *above = g_strdup(step->from ? step->from->path : "");
    while (!transaction && path_pop(above))
        transaction = g_hash_table_lookup(obstacles->bound_paths, above);
    return transaction;
}

static bool waits_for_transaction(const struct obstacles *obstacles, const struct step *step)
{
    const char *from = step->from ? step->from->path : "";
    if (g_hash_table_size(obstacles->refused) == 0 ||
        g_hash_table_contains(obstacles->gathered, from) || (!step->to && path_is_hidden(from)))
        return false;
    return g_hash_table_contains(obstacles->refused, transaction_of(obstacles, step));
}

void obstacles_add(struct obstacles *obstacles, const struct step *failed)
{
    void *transaction = failed->outcome == STEP_PARKED ? transaction_of(obstacles, failed) : NULL;
    if (transaction)
        g_hash_table_add(obstacles->refused, transaction);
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
    if (waits_for_transaction(obstacles, step) || (step->to && leads_through(obstacles, step->to)))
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
