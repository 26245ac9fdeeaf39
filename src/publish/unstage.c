#include "publish/unstage.h"

#include "base/scope.h"
#include "journal/backlog.h"

static bool is_spare(struct journal *journal, const struct place *place)
{
    struct version version;
    return (place->kind == PLACE_FILE || place->kind == PLACE_PACKED) &&
           path_within(place->path, STORE_STAGE) && !parked_is_recorded(journal, place->ino) &&
           version_get(journal, place->version, &version) && version.home != HOME_STORE;
}

/* Gives the key that is no longer needed, or NULL. */
static char *forget(struct journal *journal, const struct place *place)
{
    place_remove(journal, place->path);
    if (place->kind == PLACE_FILE)
        return g_strdup(place->path);
    g_autofree char *pack = place_key(place);
    return pack_has_members(journal, pack) ? NULL : g_steal_pointer(&pack);
}

struct removal {
    const struct publish_parts *parts;
    GPtrArray *keys;
};

static struct error *remove_key(void *context, size_t index)
{
    const struct removal *removal = context;
    struct store *store = removal->parts->store;
    AUTO_ERROR *error =
        error_ignore(store->ops->remove(store, removal->keys->pdata[index]), ERROR_ABSENT);
    if (error)
        removal->parts->progress->followups |= FOLLOWUP_SWEEP;
    return NULL;
}

/* The mirror forgets them first, and for good, so that no later commit relies on one. */
struct error *unstage(const struct publish_parts *parts, const GPtrArray *places, bool *freed)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    journal_enter(parts->journal);
    FOR_EACH(struct place, place, places) {
        char *key = is_spare(parts->journal, place) ? forget(parts->journal, place) : NULL;
        if (key)
            g_ptr_array_add(keys, key);
    }
    TRY(journal_leave(parts->journal, NULL));
    if (keys->len == 0)
        return NULL;
    *freed = true;
    /* A writer that was replaced must delete nothing. */
    TRY(content_flush(parts->content) ?: remote_confirm_volume(parts->remote, false));
    return pool_for(parts->remote->workers, keys->len, remove_key, &(struct removal){parts, keys});
}
