#include "publish/modes/step_modes.h"

#include <errno.h>

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/modes.h"
#include "journal/tree.h"
#include "publish/checks.h"

/* A larger file may have been begun by another process, under another umask. */
#define SURELY_STAGED_AT_ONCE (256 * KIB)

struct step_modes {
    const struct publish_parts *parts;
    struct journal *journal;
    struct store *store;

    struct policy *policy;

    GHashTable *gathered; /* the paths in staging through which files only pass */
    GHashTable *held;     /* inodes whose names show older content than the mount does */
    GArray *refused;      /* inodes that the store has refused to close */
    bool passing;         /* a pass over all directories is under way */
    struct semaphore looking;
    struct store_item usual; /* what the store has made of a file that this commit has staged */
};

struct error *step_modes_new(const struct publish_parts *parts, const struct record *record,
                             struct policy *policy, struct step_modes **result)
{
    struct step_modes *modes = *result =
        NEW(struct step_modes, parts, parts->journal, parts->store, policy,
            .gathered = g_hash_table_new(g_str_hash, g_str_equal),
            .held = g_hash_table_new(NULL, NULL), .looking = SEMAPHORE_INITIALIZER(1));
    FOR_EACH(struct step, step, record->steps)
        if (step->phase == PHASE_GATHER && step->to)
            g_hash_table_add(modes->gathered, step->to);
    journal_enter_briefly(modes->journal);
    g_autoptr(GArray) held = parked_inodes(modes->journal, true);
    modes->refused = mode_debts(modes->journal, MODE_REFUSED);
    modes->passing = mode_pass_is_running(modes->journal);
    for (unsigned i = 0; i < held->len; i++)
        g_hash_table_add(modes->held, KEY(g_array_index(held, int64_t, i)));
    return journal_leave(modes->journal, NULL);
}

void step_modes_free(struct step_modes *modes)
{
    g_hash_table_unref(modes->gathered);
    g_hash_table_unref(modes->held);
    g_array_unref(modes->refused);
    g_free(modes);
}

static const char *result_of(const struct step *step)
{
    return step->to ?: step->from->path;
}

/* Whether the step gives a name to content that nobody could see before. */
static bool reveals(const struct step_modes *modes, const struct step *step)
{
    if (step->op == STEP_MKDIR)
        return !step->replaces;
    return step->op == STEP_MOVE && step->from->kind == PLACE_FILE && !path_is_hidden(step->to) &&
           path_is_hidden(step->from->path) &&
           !(step->from->ino == step->ino &&
             g_hash_table_contains(modes->gathered, step->from->path));
}

/* Whether it hands something that is in sight over to another inode. */
static bool hands_over(const struct step *step)
{
    if (step->op == STEP_MKDIR)
        return step->replaces;
    return step->op != STEP_DELETE && step->from->ino != step->ino &&
           !path_is_hidden(step->from->path) && !path_is_hidden(result_of(step));
}

static struct error *waits_for_closing(const struct place *place)
{
    return error_new(ERROR_WAITS_FOR_OTHERS,
                     "it waits until the store lets /%s be closed to others", place->path);
}

static bool lies_above(const char *place, const char *path)
{
    return !g_str_equal(path, place) && path_within(path, place);
}

/* Sets *unclosed to a place that the store has refused to close and that lies so, if any. */
static struct error *find_unclosed(const struct step_modes *modes,
                                   bool (*lies)(const char *place, const char *path),
                                   const char *path, struct place **unclosed)
{
    if (modes->refused->len == 0 || path_is_hidden(path))
        return NULL;
    journal_enter_briefly(modes->journal);
    for (unsigned i = 0; i < modes->refused->len && !*unclosed; i++) {
        g_autoptr(GPtrArray) places =
            places_of_inode(modes->journal, g_array_index(modes->refused, int64_t, i));
        FOR_EACH(struct place, place, places)
            if (!*unclosed && lies(place->path, path))
                *unclosed = place_copy(place);
    }
    return journal_leave(modes->journal, NULL);
}

static struct error *refuse_unclosed_directory(const struct step_modes *modes, const char *path)
{
    g_autoptr(place_t) unclosed = NULL;
    TRY(find_unclosed(modes, lies_above, path, &unclosed));
    return unclosed ? waits_for_closing(unclosed) : NULL;
}

/* What could not be closed must not leave a directory that keeps anybody from it. A move through
 * staging counts as leaving them all. */
static struct error *refuse_unclosed_source(const struct step_modes *modes, const struct step *step)
{
    g_autoptr(place_t) unclosed = NULL;
    if (step->op != STEP_MOVE || path_within(step->to, ATTIC))
        return NULL;
    TRY(find_unclosed(modes, path_within, step->from->path, &unclosed));
    g_autofree char *left = path_parent(step->from->path);
    for (; unclosed && !path_within(step->to, left); path_pop(left)) {
        struct store_item found;
        TRY(store_look(modes->store, left, &found));
        bool admits_all = found.has_mode && !found.has_acl && (found.mode & 055) == 055;
        if (found.type == STORE_DIRECTORY && !admits_all)
            return waits_for_closing(unclosed);
    }
    return NULL;
}

/* Where a found file lies with the content that is being replaced, if it still does. */
static struct error *find_predecessor(const struct step_modes *modes, const struct step *step,
                                      char **path, struct store_item *found)
{
    struct journal *journal = modes->journal;
    journal_enter_briefly(journal);
    g_autoptr(GPtrArray) places = places_of_inode(journal, step->ino);
    TRY(journal_leave(journal, NULL));
    FOR_EACH(struct place, place, places) {
        if (path_is_hidden(place->path))
            continue;
        TRY(place_look(modes->parts, place, place->path, found));
        if (place_matches(place, found)) {
            *path = g_strdup(place->path);
            break;
        }
    }
    return NULL;
}

/* The mount does not follow a chmod on the store, so the narrower of the two modes holds, unless
 * the mount has nothing to hide. */
static void inherit(struct step_modes *modes, const struct step *step, const struct store_item *old,
                    struct access *access)
{
    if (old->has_mode && !policy_change(modes->policy, step->ino))
        access->mode =
            old->mode & (access_is_public(access, STORE_FILE) ? ACCESSPERMS : access->mode);
    if (old->has_owner && access->uid == ACCESS_ANY_ID)
        access->uid = old->uid;
    if (old->has_owner && access->gid == ACCESS_ANY_ID)
        access->gid = old->gid;
    access->keeps_owner_bits = true;
}

/* One look serves for all small files of a commit. A private one is closed whatever that says. */
static struct error *look_at_staged(struct step_modes *modes, const struct step *step, bool first,
                                    const struct access *access, struct store_item *found)
{
    if (first && step->staged && step->from->size <= SURELY_STAGED_AT_ONCE) {
        ACQUIRED(&modes->looking);
        if (modes->usual.type != STORE_FILE)
            TRY(store_look(modes->store, step->from->path, &modes->usual));
        *found = modes->usual;
        found->has_mode &= access_is_public(access, STORE_FILE);
        return NULL;
    }
    return store_look(modes->store, step->from->path, found);
}

/* Editors write a new file and rename it over the old, so whoever could write that one on the store
 * can write this. On a server, its group is the one which the mount shows as the daemon's. */
static struct error *succeed_replaced(const struct step_modes *modes, const struct step *step,
                                      struct access *access)
{
    const struct record_node *item = policy_node(modes->policy, step->ino);
    struct store_item old;
    if (!step->replaces || !item || !store_has(modes->store, STORE_MIRRORS_MODES))
        return NULL;
    bool lacks_group = access->gid == ACCESS_NO_GROUP && item->node.gid == getgid();
    if (!lacks_group && access->uid <= 0 && !(access->mode & (S_IWGRP | S_IWOTH)))
        return NULL;
    TRY(store_look(modes->store, step->to, &old));
    if (!place_matches(step->replaces, &old) || !old.has_owner || old.mode != access->mode)
        return NULL;
    if (lacks_group)
        access->gid = old.gid;
    if ((access->uid < 0 || access->uid == old.uid) && (access->gid < 0 || access->gid == old.gid))
        access->adds_no_writers = false;
    return NULL;
}

/* `old` gets the file whose mode and owners it takes over, if there is one. */
static struct error *wanted_for_file(struct step_modes *modes, const struct step *step,
                                     char **predecessor, struct store_item *old,
                                     struct access *access)
{
    int64_t ino = step->ino;
    if (ino >= FIRST_FOUND_ID)
        TRY(find_predecessor(modes, step, predecessor, old));
    TRY(policy_wanted(modes->policy, ino, *predecessor, access));
    /* The mount guards it more closely than its writer did, as with a conflict copy. */
    if (access->acl_of && (old->mode & ~access->mode & S_IROTH) &&
        !policy_change(modes->policy, ino))
        return policy_wanted(modes->policy, ino, NULL, access);
    if (!access->acl_of)
        return succeed_replaced(modes, step, access);
    inherit(modes, step, old, access);
    return NULL;
}

static struct error *prepare_hidden_file(struct step_modes *modes, const struct step *step,
                                         bool first)
{
    struct store *store = modes->store;
    struct store_item old = {0}, found = {.type = STORE_FILE};
    struct access access;
    g_autofree char *predecessor = NULL;
    TRY(wanted_for_file(modes, step, &predecessor, &old, &access));
    TRY(policy_narrow(modes->policy, step->to, &access));
    /* 0644 is also what the mount shows for a found file whose mode it was not told. */
    bool has_own_mode = access.acl_of && (old.has_mode || access.mode != 0644);
    if (step->staged && !has_own_mode && is_left_to_server(store, &access, STORE_FILE))
        return NULL;
    /* A share may show root's files as another user's. */
    if (step->staged && !access.acl_of && (access.uid == geteuid() || access.adds_no_writers))
        access.uid = ACCESS_ANY_ID;
    if (store_has(store, STORE_MIRRORS_MODES))
        TRY(look_at_staged(modes, step, first, &access, &found));
    struct error *error = found.type == STORE_FILE
                              ? access_apply(store, step->from->path, &access, &found)
                              : error_system(ENOENT, "%s", step->from->path);
    if (error_is(error, ERROR_ABSENT))
        error_reclassify(error, ERROR_RETRYABLE); /* the next attempt finds out why */
    return policy_judge(modes->policy, &access, &found, error);
}

static bool changes_directory(const struct step *step)
{
    if (step->op != STEP_MOVE || path_is_hidden(step->to))
        return false;
    g_autofree char *from = path_parent(step->from->path), *to = path_parent(step->to);
    return !g_str_equal(from, to);
}

/* Older content that stands in for a parked file was never shown in the file's new directory. */
static bool moves_stand_in(const struct step_modes *modes, const struct step *step)
{
    return g_hash_table_contains(modes->held, KEY(step->ino)) && changes_directory(step);
}

static struct error *restrict_source(struct step_modes *modes, const struct step *step)
{
    struct store *store = modes->store;
    struct store_item found;
    struct access access;
    TRY(policy_wanted(modes->policy, step->ino, step->from->path, &access));
    if (g_hash_table_contains(modes->held, KEY(step->ino)))
        access.mode &= S_IRWXU;
    TRY(policy_narrow(modes->policy, result_of(step), &access));
    TRY(store_look(store, step->from->path, &found));
    if (found.type != (step->from->kind == PLACE_DIRECTORY ? STORE_DIRECTORY : STORE_FILE) ||
        !access_is_exceeded(&access, &found))
        return NULL;
    return policy_judge(modes->policy, &access, &found,
                        access_restrict(store, step->from->path, &access, &found));
}

struct error *step_modes_prepare(struct step_modes *modes, const struct step *step, bool first)
{
    if (!store_has(modes->store, STORE_SETS_MODES))
        return NULL;
    if (step->to)
        TRY(refuse_unclosed_directory(modes, step->to) ?: refuse_unclosed_source(modes, step));
    if (reveals(modes, step) && !moves_stand_in(modes, step))
        return prepare_hidden_file(modes, step, first);
    /* A pass may be done with the directory that it goes to. */
    bool escapes_pass = modes->passing && step->to && !path_is_hidden(step->to);
    bool escapes_cover = policy_root_stays_open(modes->policy) && changes_directory(step);
    return escapes_pass || escapes_cover || moves_stand_in(modes, step) || hands_over(step)
               ? restrict_source(modes, step)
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

static struct error *finish_directory(struct step_modes *modes, const char *path,
                                      const struct access *access, bool ours)
{
    struct store_item found = {.type = STORE_DIRECTORY};
    if (!store_has(modes->store, STORE_SETS_MODES) ||
        is_left_to_server(modes->store, access, STORE_DIRECTORY))
        return NULL;
    if (!ours || store_has(modes->store, STORE_MIRRORS_MODES))
        TRY(modes->store->ops->stat(modes->store, path, &found));
    if (!ours && !access_is_exceeded(access, &found))
        return NULL;
    struct error *error =
        found.has_mode ? access_restrict(modes->store, path, access, &found) : NULL;
    if (!error && (ours || !found.has_mode))
        error = access_apply(modes->store, path, access, &found);
    return policy_judge(modes->policy, access, &found, error);
}

static struct error *wanted_for_directory(const struct step_modes *modes, int64_t ino,
                                          const char *path, struct access *access)
{
    return policy_wanted(modes->policy, ino, NULL, access)
               ?: policy_narrow(modes->policy, path, access);
}

struct error *step_modes_mkdir(struct step_modes *modes, const struct step *step)
{
    struct access access;
    if (!store_has(modes->store, STORE_SETS_MODES))
        return modes->store->ops->mkdir(modes->store, step->to);
    TRY(refuse_unclosed_directory(modes, step->to));
    TRY(wanted_for_directory(modes, step->ino, step->to, &access));
    return make_directory(modes->store, step->to, &access);
}

/* A directory that was there already is only closed: it may hold what an outside writer has put in
 * it, or what this commit is yet to delete. */
struct error *step_modes_finish_mkdir(struct step_modes *modes, const struct step *step, bool ours)
{
    struct access access;
    TRY(wanted_for_directory(modes, step->ino, step->to, &access));
    return finish_directory(modes, step->to, &access, ours);
}

static struct error *wanted_at(struct step_modes *modes, const char *path, struct access *access)
{
    struct journal *journal = modes->journal;
    journal_enter_briefly(journal);
    g_autoptr(place_t) place = place_get(journal, path);
    bool mirrored = place && place->ino && place->kind == PLACE_DIRECTORY;
    int64_t ino = mirrored ? place->ino : tree_resolve(journal, path);
    TRY(journal_leave(journal, NULL));
    return wanted_for_directory(modes, ino, path, access);
}

/* One that is there by now may come from a parallel step that has not closed it yet. */
static struct error *make_path(struct step_modes *modes, const char *path)
{
    struct access access;
    if (!store_has(modes->store, STORE_SETS_MODES) || !*path || path_is_hidden(path))
        return store_make_path(modes->store, path);
    g_autofree char *parent = path_parent(path);
    TRY(make_path(modes, parent));
    TRY(wanted_at(modes, path, &access));
    struct error *error = make_directory(modes->store, path, &access);
    bool made = !error;
    TRY(error_ignore(error, ERROR_CONFLICT));
    return made || !store_has(modes->store, STORE_MIRRORS_MODES)
               ? finish_directory(modes, path, &access, made)
               : NULL;
}

/* The directories may be missing because the whole volume is, and then nothing may be written. */
struct error *step_modes_make_path(struct step_modes *modes, const char *path)
{
    return remote_confirm_for_step(modes->parts->remote, false) ?: make_path(modes, path);
}

/* A power cut at the store may have undone the modes of an earlier attempt. */
bool step_modes_review(struct step_modes *modes, const struct step *step, bool fresh)
{
    bool made_here = step->ino < FIRST_FOUND_ID;
    bool held = step->op == STEP_MOVE && g_hash_table_contains(modes->held, KEY(step->ino));
    bool doubtful =
        reveals(modes, step) && !fresh && made_here && store_has(modes->store, STORE_MIRRORS_MODES);
    if (!held && !doubtful && !hands_over(step))
        return reveals(modes, step);
    policy_note_change(modes->policy, step->ino,
                       hands_over(step) && made_here ? CHANGED_OWNER : CHANGED_MODE);
    return false;
}
