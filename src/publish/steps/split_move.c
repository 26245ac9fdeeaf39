#include "publish/steps/split_move.h"

#include "base/log.h"
#include "base/scope.h"

#define MOST_SAMPLES 8

static struct error *members_of(const struct publish_parts *parts, const char *directory,
                                GPtrArray **members)
{
    journal_enter(parts->journal);
    *members = places_in(parts->journal, directory);
    return journal_leave(parts->journal, NULL);
}

/* The target may be somebody else's directory. What it holds tells, and an empty one is what a move
 * leaves that has failed at its first member. */
static struct error *has_begun(const struct publish_parts *parts, const struct step *step,
                               bool *begun)
{
    g_autoptr(GPtrArray) members = NULL, entries = NULL;
    g_autoptr(GHashTable) listed = g_hash_table_new(g_str_hash, g_str_equal);
    TRY(members_of(parts, step->from->path, &members)
            ?: store_list(parts->store, step->to, &entries));
    FOR_EACH(struct store_entry, entry, entries)
        g_hash_table_add(listed, entry->name);
    *begun = !members->len || !entries->len;
    for (unsigned i = 0, samples = 0; i < members->len && samples < MOST_SAMPLES && !*begun; i++) {
        struct place *member = members->pdata[i];
        if (!g_hash_table_contains(listed, path_name(member->path)))
            continue;
        g_autofree char *path = path_join(step->to, path_name(member->path));
        struct store_item found;
        TRY(place_look(parts, member, path, &found));
        *begun = place_matches(member, &found);
        samples++;
    }
    return NULL;
}

struct carriage {
    const struct publish_parts *parts;
    bool is_return;
    unsigned renames;
};

static struct error *carry_members(struct carriage *, const char *known, const char *from,
                                   const char *to);

/* What is under both names stays under both, since somebody may have made the old one anew. */
static struct error *carry(struct carriage *carriage, struct place *member, const char *from,
                           const char *to)
{
    const struct publish_parts *parts = carriage->parts;
    struct store_item source, target;
    TRY(place_look(parts, member, from, &source));
    if (!place_matches(member, &source))
        return NULL;
    TRY(place_look(parts, member, to, &target));
    if (place_matches(member, &target))
        return member->kind == PLACE_DIRECTORY ? carry_members(carriage, member->path, from, to)
                                               : NULL;
    if (target.type != STORE_NOTHING && carriage->is_return)
        return NULL;
    if (target.type != STORE_NOTHING)
        TRY(conflict_keep(parts, to, to, &target));
    carriage->renames++;
    return member->kind == PLACE_DIRECTORY ? parts->store->ops->rename(parts->store, from, to)
                                           : rename_to_free_name(parts->store, from, to);
}

/* `known` is the directory's path in the journal. Names that the journal lacks stay where they are.
 */
static struct error *carry_members(struct carriage *carriage, const char *known, const char *from,
                                   const char *to)
{
    struct store *store = carriage->parts->store;
    unsigned renames = carriage->renames;
    g_autoptr(GPtrArray) members = NULL;
    TRY(members_of(carriage->parts, known, &members));
    FOR_EACH(struct place, member, members) {
        g_autofree char *source = path_join(from, path_name(member->path));
        g_autofree char *target = path_join(to, path_name(member->path));
        TRY(carry(carriage, member, source, target));
    }
    if (carriage->renames == renames && !carriage->is_return)
        return NULL;
    struct error *error = store->ops->rmdir(store, from);
    if (error_is(error, ERROR_RETRYABLE))
        return error;
    log_error(LOG_INFO, error);
    return NULL;
}

struct error *split_move_finish(const struct attempt *attempt, bool *moved)
{
    const struct publish_parts *parts = attempt->parts;
    const char *old = attempt->step->from->path, *new = attempt->step->to;
    struct store_item target;
    *moved = false;
    TRY(store_look(parts->store, new, &target));
    TRY(target.type == STORE_DIRECTORY ? has_begun(parts, attempt->step, moved) : NULL);
    struct error *error =
        *moved ? carry_members(&(struct carriage){.parts = parts}, old, old, new) : NULL;
    if (!error || error_is(error, ERROR_RETRYABLE))
        return error;
    /* A step that is parked counts as not begun, so it must not be parked before that is true. */
    struct carriage back = {.parts = parts, .is_return = true};
    return error_first(error_reclassify(carry_members(&back, old, new, old), ERROR_RETRYABLE),
                       error);
}
