#include "publish/modes/open_root.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/modes.h"
#include "journal/places.h"
#include "remote/retry.h"

#define COVERED "root_covered"

struct open_root {
    struct remote *remote;
    struct journal *journal;
    struct store *store;
    const struct policy *policy;
    bool stays_open;
    bool passing; /* a pass over all directories is under way */
};

struct open_root *open_root_new(struct remote *remote, const struct policy *policy)
{
    return NEW(struct open_root, remote, remote_journal(remote), remote_store(remote),
               .policy = policy);
}

bool open_root_stays_open(const struct open_root *self)
{
    return self->stays_open;
}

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
        if (!place->ino || !*place->path || path_is_hidden(place->path))
            continue;
        if (!is_found(place->ino))
            g_ptr_array_add(outermost, g_ptr_array_steal_index(places, i));
        else if (place->kind == PLACE_DIRECTORY)
            add_outermost(journal, place->path, outermost);
    }
}

static struct error *look_at_root(const struct open_root *self, bool *stays_open)
{
    struct store *store = self->store;
    struct store_item root;
    struct access access;
    *stays_open = false;
    TRY(policy_wanted(self->policy, ROOT_INO, "", &access));
    if (!store_has(store, STORE_MIRRORS_MODES) || access_is_public(&access, STORE_DIRECTORY))
        return NULL;
    TRY(store_look(store, "", &root));
    if (self->passing && root.type == STORE_DIRECTORY) /* the pass may not have come to it yet */
        TRY(error_ignore(access_restrict(store, "", &access, &root), ERROR_PERMANENT));
    *stays_open = root.type == STORE_DIRECTORY && access_is_exceeded(&access, &root);
    return NULL;
}

struct name {
    struct store *store;
    const char *path;
};

static struct error *make_private(void *context, G_GNUC_UNUSED unsigned number)
{
    const struct name *name = context;
    struct store_item item;
    TRY(store_look(name->store, name->path, &item));
    if (item.type != STORE_FILE && item.type != STORE_DIRECTORY)
        return NULL;
    struct access private = {.uid = ACCESS_ANY_ID, .gid = ACCESS_ANY_ID};
    return restrict_or_warn(name->store, name->path, &private, &item);
}

static struct error *close_outermost(const struct open_root *self)
{
    struct journal *journal = self->journal;
    g_autoptr(GPtrArray) outermost = g_ptr_array_new_with_free_func(place_free);
    journal_enter(journal);
    add_outermost(journal, "", outermost);
    TRY(journal_leave(journal, NULL));
    FOR_EACH(struct place, place, outermost)
        TRY(retry_under_lease(self->remote, make_private,
                              &(struct name){self->store, place->path}));
    TRY(store_flush(self->store));
    log_say(LOG_WARNING,
            "%s itself cannot be closed like the mount's root, so the names in it stay visible "
            "there: close it on the store",
            self->store->name);
    journal_enter(journal);
    setting_set_number(journal, COVERED, true);
    return journal_leave(journal, NULL);
}

struct error *open_root_cover(struct open_root *self)
{
    bool stays_open;
    journal_enter(self->journal);
    bool covered = setting_number(self->journal, COVERED),
         passing = mode_pass_is_running(self->journal);
    TRY(journal_leave(self->journal, NULL));
    self->passing = passing;
    TRY(look_at_root(self, &stays_open));
    self->stays_open = covered || stays_open;
    return stays_open && !covered ? close_outermost(self) : NULL;
}

struct error *open_root_uncover(const struct open_root *self)
{
    struct journal *journal = self->journal;
    bool stays_open = true;
    if (self->stays_open)
        TRY(look_at_root(self, &stays_open));
    if (stays_open)
        return NULL;
    g_autoptr(GPtrArray) outermost = g_ptr_array_new_with_free_func(place_free);
    journal_enter(journal);
    add_outermost(journal, "", outermost);
    FOR_EACH(struct place, place, outermost)
        mode_debt_set(journal, place->ino, MODE_WAITS);
    setting_set_number(journal, COVERED, false);
    commit_request(journal);
    return journal_leave(journal, NULL);
}

struct error *open_root_narrow(const struct open_root *self, const char *path,
                               struct access *access)
{
    struct journal *journal = self->journal;
    if (!self->stays_open || !*path || path_is_hidden(path))
        return NULL;
    g_autofree char *parent = path_parent(path);
    journal_enter(journal);
    g_autoptr(place_t) place = place_get(journal, parent);
    if (!*parent || (place && is_found(place->ino)) || is_found(tree_resolve(journal, parent)))
        access->mode &= S_ISVTX | S_IRWXU;
    return journal_leave(journal, NULL);
}
