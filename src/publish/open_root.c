/* The store's root may belong to somebody else, and then stays open when the mount's root is
 * closed, as rsync -a of a home directory does. What stagefs has put there is closed in its place.
 * Found names are left alone, since other people may use them. */
#include "journal/modes.h"
#include "publish/fencing.h"
#include "publish/modes_internal.h"

#define COVERED "root_covered"

static bool is_found(int64_t ino)
{
    return ino >= FIRST_FOUND_ID;
}

/* The places that stagefs has made with nothing but found directories above them. */
static void add_outermost(struct journal *journal, const char *path, GPtrArray *outermost)
{
    g_autoptr(GPtrArray) places = places_in(journal, path);
    for (unsigned i = places->len; i-- > 0;) {
        const struct place *place = places->pdata[i];
        if (!place->ino || !*place->path || path_within(place->path, STORE_META))
            continue;
        if (!is_found(place->ino))
            g_ptr_array_add(outermost, g_ptr_array_steal_index(places, i));
        else if (place->kind == PLACE_DIRECTORY)
            add_outermost(journal, place->path, outermost);
    }
}

static struct error *load_cover(struct journal *journal, bool *covered)
{
    journal_enter(journal);
    *covered = setting_number(journal, COVERED);
    return journal_leave(journal, NULL);
}

static struct error *look_at_root(const struct modes *modes, bool *stays_open)
{
    struct store *store = modes->run->store;
    struct store_item root;
    struct access access;
    *stays_open = false;
    TRY(modes_wanted(modes, ROOT_INO, "", &access));
    if (!store_has(store, STORE_MIRRORS_MODES) || access_is_public(&access, STORE_DIRECTORY))
        return NULL;
    TRY(store_look(store, "", &root));
    if (modes->passing && root.type == STORE_DIRECTORY) /* the pass may not have come to it yet */
        TRY(error_ignore(access_restrict(store, "", &access, &root), ERROR_PERMANENT));
    *stays_open = root.type == STORE_DIRECTORY && access_is_exceeded(&access, &root);
    return NULL;
}

struct name {
    struct store *store;
    const char *path;
};

static struct error *close_name(void *context, G_GNUC_UNUSED unsigned number)
{
    const struct name *name = context;
    struct store_item item;
    TRY(store_look(name->store, name->path, &item));
    if (item.type != STORE_FILE && item.type != STORE_DIRECTORY)
        return NULL;
    struct access private = {.uid = ACCESS_ANY_ID, .gid = ACCESS_ANY_ID};
    struct error *error = access_restrict(name->store, name->path, &private, &item);
    if (error_is(error, ERROR_RETRYABLE))
        return error;
    log_error(LOG_WARNING, error_ignore(error, ERROR_ABSENT));
    return NULL;
}

static struct error *close_outermost(const struct run *run)
{
    struct journal *journal = run->publisher->journal;
    g_autoptr(GPtrArray) outermost = g_ptr_array_new_with_free_func(place_free);
    journal_enter(journal);
    add_outermost(journal, "", outermost);
    TRY(journal_leave(journal, NULL));
    FOR_EACH(struct place, place, outermost)
        TRY(with_leased_retries(run->publisher, close_name,
                                &(struct name){run->store, place->path}));
    TRY(store_flush(run->store));
    log_say(LOG_WARNING,
            "%s itself cannot be closed like the mount's root, so the names in it stay visible "
            "there: close it on the store",
            run->store->name);
    journal_enter(journal);
    setting_set_number(journal, COVERED, true);
    return journal_leave(journal, NULL);
}

struct error *open_root_cover(struct modes *modes)
{
    bool covered, stays_open;
    TRY(load_cover(modes->run->publisher->journal, &covered));
    TRY(look_at_root(modes, &stays_open));
    modes->root_stays_open = covered || stays_open;
    return stays_open && !covered ? close_outermost(modes->run) : NULL;
}

struct error *open_root_uncover(struct modes *modes)
{
    struct journal *journal = modes->run->publisher->journal;
    bool stays_open = true;
    if (modes->root_stays_open)
        TRY(look_at_root(modes, &stays_open));
    if (stays_open)
        return NULL;
    g_autoptr(GPtrArray) outermost = g_ptr_array_new_with_free_func(place_free);
    journal_enter(journal);
    add_outermost(journal, "", outermost);
    FOR_EACH(struct place, place, outermost)
        mode_debt_set(journal, place->ino, MODE_WAITS);
    setting_set_number(journal, COVERED, false);
    dirty_mark(journal, ROOT_INO);
    return journal_leave(journal, NULL);
}

struct error *open_root_narrow(const struct modes *modes, const char *path, struct access *access)
{
    struct journal *journal = modes->run->publisher->journal;
    if (!modes->root_stays_open || !*path || path_within(path, STORE_META))
        return NULL;
    g_autofree char *parent = path_parent(path);
    journal_enter(journal);
    g_autoptr(place_t) place = place_get(journal, parent);
    if (!*parent || (place && is_found(place->ino)) || is_found(tree_resolve(journal, parent)))
        access->mode &= S_ISVTX | S_IRWXU;
    return journal_leave(journal, NULL);
}
