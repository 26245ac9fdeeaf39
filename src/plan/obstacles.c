#include "plan/obstacles.h"

#include <errno.h>

#include "base/scope.h"
#include "model/marker.h"

struct obstacles {
    GHashTable *paths;   /* that a failed step should have changed */
    GHashTable *parents; /* of those, up to the root, each to the earliest turn below it */
    GHashTable *guarded; /* the scopes of failed steps that guard theirs */
    GHashTable *inodes;
    GHashTable *bound_inodes, *bound_paths; /* each to its transaction */
    GHashTable *refused;                    /* transactions */
    GHashTable *gathered;                   /* paths */
    bool folds_case, lacks_room;
};

static GHashTable *paths_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

struct obstacles *obstacles_new(bool folds_case)
{
    return NEW(struct obstacles, .paths = paths_new(), .parents = paths_new(),
               .guarded = paths_new(), .inodes = g_hash_table_new(NULL, NULL),
               .bound_inodes = g_hash_table_new(NULL, NULL), .bound_paths = paths_new(),
               .refused = g_hash_table_new(NULL, NULL), .gathered = paths_new(),
               .folds_case = folds_case);
}

void obstacles_free(struct obstacles *obstacles)
{
    g_hash_table_unref(obstacles->paths);
    g_hash_table_unref(obstacles->parents);
    g_hash_table_unref(obstacles->guarded);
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

static char *scope_key(const struct obstacles *obstacles, const struct step *marker)
{
    g_autofree char *scope = marker_scope(step_path(marker), marker->scope);
    return key_of(obstacles, scope);
}

static int64_t earliest_below(const struct obstacles *obstacles, const char *key)
{
    void *turn;
    return g_hash_table_lookup_extended(obstacles->parents, key, NULL, &turn) ? (int64_t)turn
                                                                              : INT64_MAX;
}

static void add_path(struct obstacles *obstacles, const char *path, int64_t turn)
{
    if (!path)
        return;
    g_autofree char *above = key_of(obstacles, path);
    g_hash_table_add(obstacles->paths, g_strdup(above));
    for (bool more = true; more;) {
        more = path_pop(above);
        g_hash_table_insert(obstacles->parents, g_strdup(above),
                            KEY(MIN(turn, earliest_below(obstacles, above))));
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
    /* A marker waits for another, and for what has had to run between them, whatever their turns.
     */
    int64_t turn = failed->scope || failed->phase == PHASE_MARKERS ? 0 : failed->turn;
    add_path(obstacles, failed->to, turn);
    add_path(obstacles, failed->from ? failed->from->path : NULL, turn);
    if (failed->guards && failed->outcome == STEP_PARKED)
        g_hash_table_add(obstacles->guarded, scope_key(obstacles, failed));
    obstacles->lacks_room |= failed->errnum == ENOSPC;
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

static bool is_guarded(const struct obstacles *obstacles, const struct place *place)
{
    g_autofree char *above = place ? key_of(obstacles, place->path) : NULL;
    for (bool more = above && !path_is_hidden(above); more;) {
        more = path_pop(above);
        if (g_hash_table_contains(obstacles->guarded, above))
            return true;
    }
    return false;
}

/* Deleting is the way out of a full store, and what has been gathered must get its name. */
static bool waits_for_marker(const struct obstacles *obstacles, const struct step *step)
{
    if (!step->from || g_hash_table_size(obstacles->guarded) == 0 || obstacles->lacks_room ||
        !step_destroys(step) || g_hash_table_contains(obstacles->gathered, step->from->path))
        return false;
    return is_guarded(obstacles, step->replaces) ||
           (step->op != STEP_COPY && is_guarded(obstacles, step->from));
}

/* A flag says that all is there, and so also waits for what came after it. */
static bool waits_for_scope(const struct obstacles *obstacles, const struct step *marker)
{
    g_autofree char *scope = scope_key(obstacles, marker);
    int64_t earliest = earliest_below(obstacles, scope);
    return marker->guards ? earliest <= marker->turn : earliest < INT64_MAX;
}

bool obstacles_block(const struct obstacles *obstacles, const struct step *step)
{
    if (g_hash_table_size(obstacles->paths) == 0)
        return false;
    if (waits_for_transaction(obstacles, step) || waits_for_marker(obstacles, step) ||
        (step->to && leads_through(obstacles, step->to)))
        return true;
    if (step->from &&
        (leads_through(obstacles, step->from->path) || has_below(obstacles, step->from->path)))
        return true;
    /* A file's old content stays until its new content has a name. */
    if (step->op == STEP_DELETE && step->from)
        return g_hash_table_contains(obstacles->inodes, GSIZE_TO_POINTER(step->from->ino));
    return step_brings_marker(step) && waits_for_scope(obstacles, step);
}
