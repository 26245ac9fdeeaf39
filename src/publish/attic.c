#include "publish/attic.h"

#include "base/scope.h"
#include "journal/attic.h"
#include "journal/doomed.h"
#include "journal/references.h"
#include "journal/rescues.h"
#include "journal/snapshots.h"
#include "journal/timeline.h"

struct filling {
    struct journal *journal;
    struct cut *cut;
    int64_t until;
    GHashTable *wanted;     /* versions that have a place after the commit */
    GHashTable *leaving;    /* the paths of cut->before */
    GHashTable *successors; /* path to what lies there after the commit */
    GHashTable *hashes;     /* that this commit has put in the attic */
    GHashTable *held;       /* versions whose names wait for a later commit */
    GHashTable *frozen;     /* versions that snapshots show; made when it is first needed */
};

static bool has_copy_elsewhere(const struct filling *filling, int64_t version, int64_t until)
{
    g_autoptr(GPtrArray) places = places_of_version(filling->journal, version);
    FOR_EACH(struct place, place, places)
        if (place->kind == PLACE_FILE && !g_hash_table_contains(filling->leaving, place->path) &&
            (!path_within(place->path, ATTIC) || attic_until(place) >= until))
            return true;
    return false;
}

static void add_to_attic(struct filling *filling, const struct place *place, int64_t until)
{
    g_ptr_array_add(filling->cut->after, attic_place(filling->journal, place, until));
    g_hash_table_add(filling->wanted, KEY(place->version));
}

/* The attic's copy of equal content, unless this commit gives it a name again. */
static struct place *find_twin(const struct filling *filling, const char *sha256)
{
    g_autoptr(place_t) twin = *sha256 ? attic_find(filling->journal, sha256) : NULL;
    return twin && !g_hash_table_contains(filling->wanted, KEY(twin->version))
               ? g_steal_pointer(&twin)
               : NULL;
}

/* Of two equal contents the newer is kept, unless only the older is needed. */
static void keep_one_copy(struct filling *filling, const struct place *place, const char *sha256,
                          bool needed)
{
    bool first = !*sha256 || g_hash_table_add(filling->hashes, g_strdup(sha256));
    if (!first && !needed)
        return;
    g_autoptr(place_t) twin = first ? find_twin(filling, sha256) : NULL;
    bool twin_needed = twin && version_is_needed(filling->journal, twin->version, 0);
    int64_t until = twin ? attic_until(twin) : 0;
    add_to_attic(filling, twin_needed && !needed ? twin : place, MAX(until, filling->until));
    if (twin && !(twin_needed && needed) && !g_hash_table_contains(filling->leaving, twin->path)) {
        g_hash_table_add(filling->leaving, twin->path);
        g_ptr_array_add(filling->cut->before, g_steal_pointer(&twin));
    }
}

/* Content whose name the store has refused lies in staging. This machine may still have it, but a
 * snapshot must outlast the machine. */
static void consider_staged(struct filling *filling, const struct place *place)
{
    if (!filling->frozen)
        filling->frozen = snapshots_versions(filling->journal);
    if (g_hash_table_contains(filling->frozen, KEY(place->version)) &&
        !has_copy_elsewhere(filling, place->version, filling->until))
        add_to_attic(filling, place, filling->until);
}

/* A published file that is renamed to a marker which must wait has no name on the store meanwhile.
 * Nor has one that was edited and renamed over another, if the store refuses the edit. A writer
 * that has only the store must not take its content for garbage. */
static int64_t until_if_held(const struct filling *filling, const struct place *place)
{
    if (!g_hash_table_contains(filling->held, KEY(place->version)))
        return 0;
    return path_within(place->path, ATTIC) ? attic_until(place) : rescue_end();
}

static void keep_if_due(struct filling *filling, const struct place *place)
{
    struct version version;
    if (!version_get(filling->journal, place->version, &version))
        return;
    if (place->kind == PLACE_PACKED || version.home != HOME_STORE) {
        consider_staged(filling, place);
        return;
    }
    /* A layer that replaces its base under the same name stops needing it in that very step. */
    const struct place *successor = g_hash_table_lookup(filling->successors, place->path);
    bool needed =
        version_is_needed(filling->journal, version.id, successor ? successor->version : 0);
    bool hidden = path_is_hidden(place->path);
    bool promised = filling->until && place->size > 0 && !hidden &&
                    doom_of(filling->journal, version.id) < DOOM_GIVEN_UP;
    if (!(needed || promised) || has_copy_elsewhere(filling, version.id, filling->until))
        return;
    if (filling->until && !hidden)
        keep_one_copy(filling, place, version.sha256.hex, needed);
    else
        add_to_attic(filling, place, MAX(filling->until, until_if_held(filling, place)));
}

static void consider(struct filling *filling, const struct place *place)
{
    if ((place->kind != PLACE_FILE && place->kind != PLACE_PACKED) ||
        g_hash_table_contains(filling->wanted, KEY(place->version)))
        return;
    keep_if_due(filling, place);
    if (!g_hash_table_contains(filling->wanted, KEY(place->version)) &&
        !has_copy_elsewhere(filling, place->version, 0))
        doom_version(filling->journal, place->version, DOOM_PLANNED);
}

/* What the held files want, and what the store has of them. */
static GHashTable *held_versions(const struct cut *cut)
{
    GHashTable *versions = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) inodes = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct held, item, cut->held) {
        g_hash_table_add(versions, KEY(item->wanted->version));
        g_hash_table_add(inodes, KEY(item->wanted->ino));
    }
    FOR_EACH(struct place, place, cut->before)
        if (place->ino && g_hash_table_contains(inodes, KEY(place->ino)))
            g_hash_table_add(versions, KEY(place->version));
    return versions;
}

struct error *cut_fill_attic(struct journal *journal, struct cut *cut, int64_t keep)
{
    g_autoptr(GHashTable) wanted = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) leaving = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) successors = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) hashes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) held = held_versions(cut);
    int64_t until = keep ? (clock_wall() + keep) / SECOND + 1 : 0;
    struct filling filling = {journal, cut, until, wanted, leaving, successors, hashes, held, NULL};
    FOR_EACH(struct place, place, cut->after) {
        g_hash_table_add(wanted, KEY(place->version));
        g_hash_table_insert(successors, place->path, place);
    }
    FOR_EACH(struct place, place, cut->before)
        g_hash_table_add(leaving, place->path);
    struct error *error = NULL;
    for (unsigned first = 0, next = 0; next < cut->before->len && !error; first = next) {
        enter_for_rows(journal, first);
        while (next < MIN(cut->before->len, first + ROWS_AT_ONCE))
            consider(&filling, cut->before->pdata[next++]);
        error = journal_leave(journal, NULL);
    }
    g_clear_pointer(&filling.frozen, g_hash_table_unref);
    return error;
}

/* What a slow clock has put in the attic is due too early, by an amount that nobody knows. So
 * nothing expires until the longest promise has passed since the clock was last slow. */
static int64_t expired_up_to(const struct publish_parts *parts, int64_t now)
{
    int64_t since_slow = now - timeline_slow_until(parts->journal);
    bool too_soon = since_slow < parts->options->keep ||
                    (since_slow < RESCUE_PERIOD && oldest_rescue_commit(parts->journal));
    return too_soon ? 0 : now / SECOND;
}

/* Adds the version's places that belong to no file and are promised up to that second at most. */
static void add_spent(struct journal *journal, int64_t version, int64_t expired, GPtrArray *spent)
{
    g_autoptr(GPtrArray) places = places_of_version(journal, version);
    FOR_EACH(struct place, place, places)
        if (!place->ino && attic_until(place) <= expired && !version_is_needed(journal, version, 0))
            g_ptr_array_add(spent, place_copy(place));
}

GPtrArray *attic_spent_places(const struct publish_parts *parts, int64_t now)
{
    struct journal *journal = parts->journal;
    GPtrArray *spent = places_new();
    g_autoptr(GArray) unneeded = versions_unneeded(journal), given_up = doomed_for_good(journal);
    int64_t expired = unneeded->len > 0 ? expired_up_to(parts, now) : 0;
    for (unsigned i = 0; i < unneeded->len; i++)
        if (doom_of(journal, g_array_index(unneeded, int64_t, i)) < DOOM_GIVEN_UP)
            add_spent(journal, g_array_index(unneeded, int64_t, i), expired, spent);
    for (unsigned i = 0; i < given_up->len; i++)
        add_spent(journal, g_array_index(given_up, int64_t, i), INT64_MAX, spent);
    return spent;
}
