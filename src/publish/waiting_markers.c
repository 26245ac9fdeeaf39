#include "publish/waiting_markers.h"

#include "base/scope.h"
#include "journal/backlog.h"

static int64_t earliest_in(GHashTable *directories, const char *path)
{
    return (int64_t)g_hash_table_lookup(directories, path) ?: INT64_MAX;
}

static void add_with_all_above(GHashTable *directories, const char *path, int64_t turn)
{
    g_autofree char *above = g_strdup(path);
    for (; turn < earliest_in(directories, above); path_pop(above))
        g_hash_table_insert(directories, g_strdup(above), KEY(turn));
}

/* A cut need not have all names of a file, so the tree is asked. */
static void add_linking_directories(struct journal *journal, const struct cut *cut, int64_t ino,
                                    GHashTable *directories)
{
    g_autoptr(GPtrArray) names = entries_of(journal, ino);
    for (unsigned i = 0; names->len > 1 && i < names->len; i++) {
        int64_t parent = ((struct entry *)names->pdata[i])->parent;
        g_autofree char *path = g_strdup(g_hash_table_lookup(cut->directories, KEY(parent)))
                                    ?: tree_stored_path(journal, parent);
        if (path)
            add_with_all_above(directories, path, TURN_LONG_AGO);
    }
}

static bool has_content_of(const struct place *place, const struct place *other)
{
    return place && place->version == other->version;
}

/* The array borrows them. */
static GPtrArray *arriving_markers(const struct cut *cut)
{
    GPtrArray *markers = g_ptr_array_new();
    g_autoptr(GHashTable) before = places_by_path(cut->before);
    FOR_EACH(struct place, place, cut->after)
        if (place->kind == PLACE_FILE && turns_marker(cut->turns, place->path).kind &&
            !has_content_of(g_hash_table_lookup(before, place->path), place))
            g_ptr_array_add(markers, place);
    return markers;
}

/* Returns whether that is news. */
static bool add_lacking(const struct cut *cut, const struct place *file, GHashTable *directories)
{
    g_autofree char *parent = path_parent(file->path);
    int64_t turn = cut_turn_of(cut, file->path, file->ino) ?: TURN_LONG_AGO;
    bool is_earlier = turn < earliest_in(directories, parent);
    add_with_all_above(directories, parent, turn);
    return is_earlier;
}

/* A marker that waits is lacking too, for the later ones. */
static void add_waiting_markers(const struct cut *cut, GHashTable *incomplete)
{
    g_autoptr(GPtrArray) markers = arriving_markers(cut);
    for (bool more = true; more;) {
        more = false;
        FOR_EACH(struct place, place, markers)
            if (marker_must_wait(cut, incomplete, place->path, place->ino))
                more |= add_lacking(cut, place, incomplete);
    }
}

GHashTable *incomplete_directories(const struct publish_parts *parts, const struct cut *cut)
{
    GHashTable *incomplete = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    FOR_EACH(struct held, item, cut->held) {
        add_lacking(cut, item->wanted, incomplete);
        if (parts->options->record_links)
            add_linking_directories(parts->journal, cut, item->wanted->ino, incomplete);
    }
    FOR_EACH(char, directory, cut->shelves)
        add_with_all_above(incomplete, directory, TURN_LONG_AGO);
    add_waiting_markers(cut, incomplete);
    return incomplete;
}

/* A flag says that all is there, and so also waits for what came after it. */
bool marker_must_wait(const struct cut *cut, GHashTable *incomplete, const char *path, int64_t ino)
{
    struct marker marker = turns_marker(cut->turns, path);
    if (!marker.kind)
        return false;
    g_autofree char *scope = marker_scope(path, marker.levels);
    int64_t earliest = earliest_in(incomplete, scope);
    return marker.kind == MARKER_FLAG ? earliest < INT64_MAX
                                      : earliest <= cut_turn_of(cut, path, ino);
}

struct error *error_marker_waits(void)
{
    return error_new(ERROR_WAITS_FOR_OTHERS, "it waits for the files in its scope");
}

static int64_t turn_of(const struct cut *cut, const struct place *place)
{
    return cut_turn_of(cut, place->path, place->ino);
}

/* An index also stands for those before it that no commit has had. */
void keep_turn_of_parked(struct journal *journal, const struct cut *cut, const struct place *wanted)
{
    struct marker marker = turns_marker(cut->turns, wanted->path);
    parked_note_turn(journal, wanted->ino, turn_of(cut, wanted), marker.kind ? wanted->path : NULL);
    if (!marker.kind || marker.kind == MARKER_FLAG)
        return;
    g_autofree char *scope = marker_scope(wanted->path, marker.levels);
    struct scope_turns came = turns_of_scope(cut->turns, scope);
    if (turn_of(cut, wanted) <= came.skipped_until)
        parked_note_turn(journal, wanted->ino, came.skipped, NULL);
}

/* Keeps the earliest of each scope. A flag lets go of no file, so nothing needs to wait for one. */
static void note_waiting(const struct cut *cut, struct place *place, GHashTable *scopes)
{
    struct marker marker = turns_marker(cut->turns, place->path);
    if (place->kind != PLACE_FILE || !marker.kind || marker.kind == MARKER_FLAG)
        return;
    g_autofree char *scope = marker_scope(place->path, marker.levels);
    const struct place *other = g_hash_table_lookup(scopes, scope);
    if (!other || turn_of(cut, place) < turn_of(cut, other))
        g_hash_table_insert(scopes, g_steal_pointer(&scope), place);
}

/* The marker may stand for an earlier one that has let go of the file, and that no commit has had.
 * But it waits for whatever was replaced before it. */
static struct place *marker_ahead_of(const struct cut *cut, GHashTable *scopes,
                                     const struct place *old, bool is_replaced)
{
    int64_t turn = turns_first(cut->turns, old->path, old->ino);
    g_autofree char *above = g_strdup(old->path);
    for (bool more = true; more;) {
        more = path_pop(above);
        struct place *marker = g_hash_table_lookup(scopes, above);
        if (marker && (turn > turn_of(cut, marker) ||
                       (!is_replaced && turn > turns_of_scope(cut->turns, above).skipped)))
            return marker;
    }
    return NULL;
}

static void add_changes_behind(const struct cut *cut, GHashTable *scopes, GHashTable *changes)
{
    g_autoptr(GHashTable) after = places_by_path(cut->after);
    FOR_EACH(struct place, old, cut->before) {
        const struct place *next = g_hash_table_lookup(after, old->path);
        if (old->kind != PLACE_FILE || !old->ino || path_is_hidden(old->path) ||
            has_content_of(next, old))
            continue;
        struct place *marker = marker_ahead_of(cut, scopes, old, next != NULL);
        if (marker)
            g_hash_table_insert(changes, KEY(old->ino), marker);
    }
}

GHashTable *inodes_behind_markers(const struct cut *cut, GHashTable *incomplete,
                                  const GPtrArray *withheld, bool lacks_room)
{
    GHashTable *inodes = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) scopes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) markers = arriving_markers(cut);
    for (unsigned i = 0; withheld && i < withheld->len; i++)
        note_waiting(cut, withheld->pdata[i], scopes);
    FOR_EACH(struct place, place, markers) {
        if (!marker_must_wait(cut, incomplete, place->path, place->ino))
            continue;
        note_waiting(cut, place, scopes);
        if (turns_of_name(cut->turns, place->path).origin == ORIGIN_STEP)
            g_hash_table_insert(inodes, KEY(place->ino), place);
    }
    if (!lacks_room)
        add_changes_behind(cut, scopes, inodes);
    return inodes;
}
