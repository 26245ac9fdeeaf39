#include "publish/modes/open_root.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/places.h"
#include "remote/retry.h"

#define COVERED "root_covered"
#define ROOT_BITS "root_bits"

/* The places that stagefs has made with nothing but found directories above them. */
static void add_outermost(struct journal *journal, const char *path, GPtrArray *outermost)
{
    g_autoptr(GPtrArray) places = places_in(journal, path);
    for (unsigned i = places->len; i-- > 0;) {
        const struct place *place = places->pdata[i];
        if (!place->ino || !*place->path || path_is_hidden(place->path))
            continue;
        if (place->ino < FIRST_FOUND_ID)
            g_ptr_array_add(outermost, g_ptr_array_steal_index(places, i));
        else if (place->kind == PLACE_DIRECTORY)
            add_outermost(journal, place->path, outermost);
    }
}

struct error *open_root_note_bits(struct journal *journal, unsigned taken, unsigned given,
                                  unsigned *bits)
{
    journal_enter(journal);
    *bits = ((unsigned)setting_number(journal, ROOT_BITS) | taken) & ~given;
    setting_set_number(journal, ROOT_BITS, *bits);
    return journal_leave(journal, NULL);
}

/* Only a trial shows that the root stays open. Its closing may belong to a later commit, or to a
 * pass that has not come to it yet. */
static struct error *try_to_close(const struct publish_parts *parts, const struct access *access,
                                  struct store_item *root)
{
    TRY(open_root_note_bits(parts->journal, root->mode & 077, 0, &(unsigned){0}));
    TRY(error_ignore(access_restrict(parts->store, "", access, root), ERROR_PERMANENT));
    TRY(store_flush(parts->store));
    return store_look(parts->store, "", root); /* a store may ignore it */
}

static struct error *look_at_root(const struct publish_parts *parts, const struct policy *policy,
                                  bool was_refused, bool *stays_open)
{
    struct store *store = parts->store;
    struct store_item root;
    struct access access;
    *stays_open = false;
    TRY(policy_wanted(policy, ROOT_INO, "", &access));
    if (!store_has(store, STORE_MIRRORS_MODES) || access_is_public(&access, STORE_DIRECTORY))
        return NULL;
    TRY(store_look(store, "", &root));
    if (root.type != STORE_DIRECTORY || !access_is_exceeded(&access, &root))
        return NULL;
    TRY(was_refused ? NULL : try_to_close(parts, &access, &root));
    *stays_open = access_is_exceeded(&access, &root);
    return NULL;
}

static struct error *make_private(struct store *store, const char *path)
{
    struct store_item item;
    TRY(store_look(store, path, &item));
    if (item.type != STORE_FILE && item.type != STORE_DIRECTORY)
        return NULL;
    struct access private = {.uid = ACCESS_ANY_ID, .gid = ACCESS_ANY_ID};
    return restrict_or_warn(store, path, &private, &item);
}

static struct error *close_outermost(const struct publish_parts *parts)
{
    struct journal *journal = parts->journal;
    g_autoptr(GPtrArray) outermost = g_ptr_array_new_with_free_func(place_free);
    journal_enter(journal);
    add_outermost(journal, "", outermost);
    TRY(journal_leave(journal, NULL));
    FOR_EACH(struct place, place, outermost) {
        struct retry retry = {parts->remote, .kind = RETRY_UNDER_LEASE};
        while (retry_next(&retry))
            retry.error = make_private(parts->store, place->path);
        TRY(retry.error);
    }
    TRY(store_flush(parts->store));
    log_say(LOG_WARNING,
            "%s itself cannot be closed like the mount's root, so the names in it stay visible "
            "there: close it on the store",
            parts->store->name);
    journal_enter(journal);
    setting_set_number(journal, COVERED, true);
    return journal_leave(journal, NULL);
}

struct error *open_root_cover(const struct publish_parts *parts, struct policy *policy)
{
    bool stays_open;
    journal_enter(parts->journal);
    bool covered = setting_number(parts->journal, COVERED);
    TRY(journal_leave(parts->journal, NULL));
    TRY(look_at_root(parts, policy, covered, &stays_open));
    if (covered || stays_open)
        policy_note_open_root(policy);
    return stays_open && !covered ? close_outermost(parts) : NULL;
}

struct error *open_root_uncover(const struct publish_parts *parts, const struct policy *policy)
{
    struct journal *journal = parts->journal;
    bool stays_open = true;
    if (policy_root_stays_open(policy))
        TRY(look_at_root(parts, policy, true, &stays_open));
    if (stays_open)
        return NULL;
    g_autoptr(GPtrArray) outermost = g_ptr_array_new_with_free_func(place_free);
    journal_enter(journal);
    add_outermost(journal, "", outermost);
    FOR_EACH(struct place, place, outermost)
        mode_debt_set(journal, place->ino, MODE_WAITS);
    setting_set_number(journal, COVERED, false);
    commit_request(journal);
    parts->progress->followups |= FOLLOWUP_COMMIT;
    return journal_leave(journal, NULL);
}
