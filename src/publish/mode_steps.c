/* Gives what a step makes or moves its mode, before anything can be read under the new name. */
#include "publish/modes_internal.h"

/* A larger file may have been begun by another process, under another umask. */
#define SURELY_STAGED_AT_ONCE (256 * KIB)

static bool is_hidden(const char *path)
{
    return path_within(path, STORE_META);
}

static const char *result_of(const struct step *step)
{
    return step->to ?: step->from->path;
}

bool modes_step_reveals(const struct modes *modes, const struct step *step)
{
    if (step->op == STEP_MKDIR)
        return !step->replaces;
    return step->op == STEP_MOVE && step->from->kind == PLACE_FILE && !is_hidden(step->to) &&
           is_hidden(step->from->path) &&
           !(step->from->ino == step->ino &&
             g_hash_table_contains(modes->gathered, step->from->path));
}

bool modes_step_hands_over(const struct step *step)
{
    if (step->op == STEP_MKDIR)
        return step->replaces;
    return step->op != STEP_DELETE && step->from->ino != step->ino &&
           !is_hidden(step->from->path) && !is_hidden(result_of(step));
}

static struct error *refuse_unclosed_directory(const struct modes *modes, const char *path)
{
    struct journal *journal = modes->run->publisher->journal;
    struct error *error = NULL;
    if (modes->refused->len == 0 || is_hidden(path))
        return NULL;
    journal_enter(journal);
    for (unsigned i = 0; i < modes->refused->len; i++) {
        g_autoptr(GPtrArray) places =
            places_of_inode(journal, g_array_index(modes->refused, int64_t, i));
        FOR_EACH(struct place, place, places)
            if (!error && !g_str_equal(path, place->path) && path_within(path, place->path))
                error =
                    error_new(ERROR_WAITS_FOR_OTHERS,
                              "it waits until the store lets /%s be closed to others", place->path);
    }
    return journal_leave(journal, error);
}

/* Where a found file lies with the content that is being replaced, if it still does. */
static struct error *find_predecessor(const struct attempt *attempt, char **path,
                                      struct store_item *found)
{
    struct journal *journal = attempt->run->publisher->journal;
    journal_enter(journal);
    g_autoptr(GPtrArray) places = places_of_inode(journal, attempt->step->ino);
    TRY(journal_leave(journal, NULL));
    FOR_EACH(struct place, place, places) {
        if (is_hidden(place->path))
            continue;
        TRY(store_look(attempt->run->store, place->path, found));
        TRY(step_recognise(attempt, place, place->path, found));
        if (place_matches(place, found)) {
            *path = g_strdup(place->path);
            break;
        }
    }
    return NULL;
}

/* The mount does not follow a chmod on the store, so the narrower of the two modes holds, unless
 * the mount has nothing to hide. */
static void inherit(struct modes *modes, const struct attempt *attempt,
                    const struct store_item *old, struct access *access)
{
    if (old->has_mode && !g_hash_table_contains(modes->changes, KEY(attempt->step->ino)))
        access->mode =
            old->mode & (access_is_public(access, STORE_FILE) ? ACCESSPERMS : access->mode);
    if (old->has_owner && access->uid == ACCESS_ANY_ID)
        access->uid = old->uid;
    if (old->has_owner && access->gid == ACCESS_ANY_ID)
        access->gid = old->gid;
    access->keeps_owner_bits = true;
}

/* One look serves for all small files of a commit. A private one is closed whatever that says. */
static struct error *look_at_staged(struct modes *modes, const struct attempt *attempt,
                                    const struct access *access, struct store_item *found)
{
    const struct step *step = attempt->step;
    if (attempt->first && step->staged && step->from->size <= SURELY_STAGED_AT_ONCE) {
        LOCKED(&modes->lock);
        if (modes->usual.type != STORE_FILE)
            TRY(store_look(attempt->run->store, step->from->path, &modes->usual));
        *found = modes->usual;
        found->has_mode &= access_is_public(access, STORE_FILE);
        return NULL;
    }
    return store_look(attempt->run->store, step->from->path, found);
}

/* Editors write a new file and rename it over the old, so whoever could write that one on the store
 * can write this. On a server, its group is the one which the mount shows as the daemon's. */
static struct error *succeed_replaced(const struct modes *modes, const struct attempt *attempt,
                                      struct access *access)
{
    const struct step *step = attempt->step;
    const struct record_node *item = g_hash_table_lookup(modes->nodes, KEY(step->ino));
    struct store_item old;
    if (!step->replaces || !item || !store_has(attempt->run->store, STORE_MIRRORS_MODES))
        return NULL;
    bool lacks_group = access->gid == ACCESS_NO_GROUP && item->node.gid == getgid();
    if (!lacks_group && access->uid <= 0 && !(access->mode & (S_IWGRP | S_IWOTH)))
        return NULL;
    TRY(store_look(attempt->run->store, step->to, &old));
    if (!place_matches(step->replaces, &old) || !old.has_owner || old.mode != access->mode)
        return NULL;
    if (lacks_group)
        access->gid = old.gid;
    if ((access->uid < 0 || access->uid == old.uid) && (access->gid < 0 || access->gid == old.gid))
        access->adds_no_writers = false;
    return NULL;
}

/* `old` gets the file whose mode and owners it takes over, if there is one. */
static struct error *wanted_for_file(struct modes *modes, const struct attempt *attempt,
                                     char **predecessor, struct store_item *old,
                                     struct access *access)
{
    int64_t ino = attempt->step->ino;
    if (ino >= FIRST_FOUND_ID)
        TRY(find_predecessor(attempt, predecessor, old));
    TRY(modes_wanted(modes, ino, *predecessor, access));
    /* The mount guards it more closely than its writer did, as with a conflict copy. */
    if (access->acl_of && (old->mode & ~access->mode & S_IROTH) &&
        !g_hash_table_contains(modes->changes, KEY(ino)))
        return modes_wanted(modes, ino, NULL, access);
    if (!access->acl_of)
        return succeed_replaced(modes, attempt, access);
    inherit(modes, attempt, old, access);
    return NULL;
}

static struct error *prepare_hidden_file(struct modes *modes, const struct attempt *attempt)
{
    struct store *store = attempt->run->store;
    const struct step *step = attempt->step;
    struct store_item old = {0}, found = {.type = STORE_FILE};
    struct access access;
    g_autofree char *predecessor = NULL;
    TRY(wanted_for_file(modes, attempt, &predecessor, &old, &access));
    TRY(open_root_narrow(modes, step->to, &access));
    /* 0644 is also what the mount shows for a found file whose mode it was not told. */
    bool has_own_mode = access.acl_of && (old.has_mode || access.mode != 0644);
    if (step->staged && !has_own_mode && is_left_to_server(store, &access, STORE_FILE))
        return NULL;
    /* A share may show root's files as another user's. */
    if (step->staged && !access.acl_of && (access.uid == geteuid() || access.adds_no_writers))
        access.uid = ACCESS_ANY_ID;
    if (store_has(store, STORE_MIRRORS_MODES))
        TRY(look_at_staged(modes, attempt, &access, &found));
    struct error *error = found.type == STORE_FILE
                              ? access_apply(store, step->from->path, &access, &found)
                              : error_system(ENOENT, "%s", step->from->path);
    if (error_is(error, ERROR_ABSENT))
        error_reclassify(error, ERROR_RETRYABLE); /* the next attempt finds out why */
    return modes_judge(modes, &access, &found, error);
}

static bool changes_directory(const struct step *step)
{
    if (step->op != STEP_MOVE || is_hidden(step->to))
        return false;
    g_autofree char *from = path_parent(step->from->path), *to = path_parent(step->to);
    return !g_str_equal(from, to);
}

/* Older content that stands in for a parked file was never shown in the file's new directory. */
static bool moves_stand_in(const struct modes *modes, const struct step *step)
{
    return g_hash_table_contains(modes->held, KEY(step->ino)) && changes_directory(step);
}

static struct error *restrict_source(struct modes *modes, const struct attempt *attempt)
{
    struct store *store = attempt->run->store;
    const struct step *step = attempt->step;
    struct store_item found;
    struct access access;
    TRY(modes_wanted(modes, step->ino, step->from->path, &access));
    if (g_hash_table_contains(modes->held, KEY(step->ino)))
        access.mode &= S_IRWXU;
    TRY(open_root_narrow(modes, result_of(step), &access));
    TRY(store_look(store, step->from->path, &found));
    if (found.type != (step->from->kind == PLACE_DIRECTORY ? STORE_DIRECTORY : STORE_FILE) ||
        !access_is_exceeded(&access, &found))
        return NULL;
    return modes_judge(modes, &access, &found,
                       access_restrict(store, step->from->path, &access, &found));
}

struct error *modes_prepare_step(struct modes *modes, const struct attempt *attempt)
{
    const struct step *step = attempt->step;
    if (!modes_apply_here(modes))
        return NULL;
    if (step->to)
        TRY(refuse_unclosed_directory(modes, step->to));
    if (modes_step_reveals(modes, step) && !moves_stand_in(modes, step))
        return prepare_hidden_file(modes, attempt);
    /* A pass may be done with the directory that it goes to. */
    bool escapes_pass = modes->passing && step->to && !is_hidden(step->to);
    bool escapes_cover = modes->root_stays_open && changes_directory(step);
    return escapes_pass || escapes_cover || moves_stand_in(modes, step) ||
                   modes_step_hands_over(step)
               ? restrict_source(modes, attempt)
               : NULL;
}

static struct error *make_directory(struct store *store, const char *path,
                                    const struct access *access)
{
    if (!store_has(store, STORE_MIRRORS_MODES))
        return store->ops->mkdir(store, path);
    unsigned mode = access_mode_for_any_group(access, STORE_DIRECTORY);
    /* The umask decides who else may write there, and a server may apply none. */
    bool has_umask = store_has(store, STORE_LOCAL_OWNERS) && access->gid == ACCESS_ANY_ID;
    return store->ops->mkdir_with_mode(store, path, has_umask ? mode | access->mode : mode & 0755);
}

static struct error *finish_directory(struct modes *modes, const char *path,
                                      const struct access *access, bool ours)
{
    const struct run *run = modes->run;
    struct store_item found = {.type = STORE_DIRECTORY};
    if (!modes_apply_here(modes) || is_left_to_server(run->store, access, STORE_DIRECTORY))
        return NULL;
    if (!ours || store_has(run->store, STORE_MIRRORS_MODES))
        TRY(run->store->ops->stat(run->store, path, &found));
    if (!ours && !access_is_exceeded(access, &found))
        return NULL;
    struct error *error = found.has_mode ? access_restrict(run->store, path, access, &found) : NULL;
    if (!error && (ours || !found.has_mode))
        error = access_apply(run->store, path, access, &found);
    return modes_judge(modes, access, &found, error);
}

static struct error *wanted_for_directory(const struct modes *modes, int64_t ino, const char *path,
                                          struct access *access)
{
    return modes_wanted(modes, ino, NULL, access) ?: open_root_narrow(modes, path, access);
}

struct error *modes_mkdir(struct modes *modes, const struct attempt *attempt)
{
    const struct step *step = attempt->step;
    struct access access;
    if (!modes_apply_here(modes))
        return attempt->run->store->ops->mkdir(attempt->run->store, step->to);
    TRY(refuse_unclosed_directory(modes, step->to));
    TRY(wanted_for_directory(modes, step->ino, step->to, &access));
    return make_directory(attempt->run->store, step->to, &access);
}

/* A directory that was there already is only closed: it may hold what an outside writer has put in
 * it, or what this commit is yet to delete. */
struct error *modes_finish_mkdir(struct modes *modes, const struct attempt *attempt, bool made)
{
    const struct step *step = attempt->step;
    struct access access;
    TRY(wanted_for_directory(modes, step->ino, step->to, &access));
    return finish_directory(modes, step->to, &access, made || (!attempt->first && !step->replaces));
}

static struct error *wanted_at(struct modes *modes, const char *path, struct access *access)
{
    const struct run *run = modes->run;
    struct journal *journal = run->publisher->journal;
    journal_enter(journal);
    g_autoptr(place_t) place = place_get(journal, path);
    bool mirrored = place && place->ino && place->kind == PLACE_DIRECTORY;
    int64_t ino = mirrored ? place->ino : tree_resolve(journal, path);
    TRY(journal_leave(journal, NULL));
    return wanted_for_directory(modes, ino, path, access);
}

/* One that is there by now may come from a parallel step that has not closed it yet. */
struct error *modes_make_path(struct modes *modes, const char *path)
{
    const struct run *run = modes->run;
    struct access access;
    if (!modes_apply_here(modes) || !*path || is_hidden(path))
        return store_make_path(run->store, path);
    g_autofree char *parent = path_parent(path);
    TRY(modes_make_path(modes, parent));
    TRY(wanted_at(modes, path, &access));
    struct error *error = make_directory(run->store, path, &access);
    bool made = !error;
    TRY(error_ignore(error, ERROR_CONFLICT));
    return made || !store_has(run->store, STORE_MIRRORS_MODES)
               ? finish_directory(modes, path, &access, made)
               : NULL;
}
