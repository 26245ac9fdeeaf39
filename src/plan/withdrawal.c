#include "plan/withdrawal.h"

#include <inttypes.h>

#include "base/scope.h"

/* What the commit does below each directory. */
struct survey {
    const struct turns *turns;
    GHashTable *growing;       /* something arrives there */
    GHashTable *latest_files;  /* the last turn of such a file that is no marker, or of a change
                                  that may come at the start of the commit */
    GHashTable *destructions;  /* "turn/directory": such a file is deleted or replaced */
    GHashTable *renewed;       /* another directory takes its name over */
    GHashTable *first_markers; /* the first turn of one that arrives with it as its scope */
    GHashTable *first_flags;   /* which count here instead */
    GHashTable *contents;      /* the versions of all markers that arrive */
};

static GHashTable *paths_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

static int64_t turn_in(GHashTable *table, const char *directory)
{
    return (int64_t)g_hash_table_lookup(table, directory);
}

static int64_t first_marker_of(const struct survey *survey, const char *scope)
{
    return MIN(turns_of_scope(survey->turns, scope).first,
               turn_in(survey->first_markers, scope) ?: INT64_MAX);
}

static char *destruction_key(int64_t turn, const char *directory)
{
    return g_strdup_printf("%" PRId64 "/%s", turn, directory);
}

/* Raises the number of each directory above the path. */
static void raise_above(GHashTable *table, const char *path, int64_t number)
{
    g_autofree char *above = g_strdup(path);
    for (bool more = true; more;) {
        more = path_pop(above);
        if (turn_in(table, above) >= number)
            return;
        g_hash_table_insert(table, g_strdup(above), KEY(number));
    }
}

/* Its files have no steps of their own, and yet change the scopes at both ends. */
static void survey_moving_directory(struct survey *survey, const struct wanted *item)
{
    int64_t turn = turns_last(survey->turns, item->place->path, item->place->ino);
    raise_above(survey->latest_files, item->place->path, turn);
    raise_above(survey->latest_files, item->source->carried, turn);
}

static void survey_wanted(struct survey *survey, const struct wanted *item)
{
    const struct place *place = item->place;
    if (path_is_hidden(place->path))
        return;
    if (item->source && item->source->stays) {
        int64_t old = item->source->place->ino;
        if (is_directory(place) && old && old != place->ino)
            g_hash_table_add(survey->renewed, g_strdup(place->path));
        return;
    }
    raise_above(survey->growing, place->path, 1);
    if (is_directory(place)) {
        if (item->source)
            survey_moving_directory(survey, item);
        return;
    }
    struct marker marker = turns_marker(survey->turns, place->path);
    int64_t turn = turns_last(survey->turns, place->path, place->ino);
    g_autofree char *scope = marker.kind ? marker_scope(place->path, marker.levels) : NULL;
    if (!marker.kind) {
        raise_above(survey->latest_files, place->path, turn);
        return;
    }
    g_hash_table_add(survey->contents, KEY(place->version));
    GHashTable *firsts = marker.kind == MARKER_FLAG ? survey->first_flags : survey->first_markers;
    if (turn < (turn_in(firsts, scope) ?: INT64_MAX))
        g_hash_table_insert(firsts, g_steal_pointer(&scope), KEY(turn));
}

/* A file that is renamed to a marker is no part of the content. */
static void survey_present(struct survey *survey, const struct present *item)
{
    const struct place *place = item->place;
    if (place->kind != PLACE_FILE || item->stays || path_is_hidden(place->path) ||
        turns_marker(survey->turns, item->carried).kind ||
        g_hash_table_contains(survey->contents, KEY(place->version)))
        return;
    int64_t turn = turns_last(survey->turns, item->carried, place->ino);
    if (item->cleared || item->unsettled)
        raise_above(survey->latest_files, item->carried, turn);
    g_autofree char *above = g_strdup(item->carried);
    for (bool more = true; more;) {
        more = path_pop(above);
        more &= g_hash_table_add(survey->destructions, destruction_key(turn, above));
    }
}

/* A lone marker can be replaced in one step even if its own directory is, as createrepo has it. Two
 * logs must not be mixed. */
static bool is_renewed(const struct survey *survey, const char *path, struct marker marker)
{
    g_autofree char *above = marker_scope(path, marker.is_series ? 1 : marker.levels);
    for (bool more = *above; more; more = path_pop(above))
        if (g_hash_table_contains(survey->renewed, above))
            return true;
    return false;
}

/* It would ride along with its directory, and arrive before the files that are added to its scope.
 * An index that brings its whole scope along names none of those. */
static bool rides_ahead(const struct survey *survey, const struct present *item,
                        struct marker marker, const char *scope)
{
    bool brings_scope = !item->mover || path_within(scope, item->mover->final);
    return item->unsettled && !(marker.kind == MARKER_INDEX && brings_scope) &&
           g_hash_table_contains(survey->growing, scope);
}

/* A transaction has made it anew along with other content, in no order. */
static bool is_redone(const struct survey *survey, const struct present *item, struct marker marker,
                      const char *scope)
{
    struct name_turns name = turns_of_name(survey->turns, item->carried);
    g_autofree char *key = destruction_key(name.last, scope);
    return marker.kind != MARKER_INDEX && item->successor && name.origin == ORIGIN_TRANSACTION &&
           g_hash_table_contains(survey->destructions, key);
}

/* The program has removed it before it went on. But one that gave way to another marker must stay
 * until that has come. */
static bool has_made_way(const struct survey *survey, const struct present *item,
                         struct marker marker, const char *scope)
{
    struct name_turns name = turns_of_name(survey->turns, item->carried);
    if (item->successor && !item->stays && name.origin_of_removal == ORIGIN_STEP)
        return true;
    int64_t turn = item->successor ? name.removed : turn_of_leaving(survey->turns, item);
    int64_t other = first_marker_of(survey, scope);
    if (!turn || item->stays ||
        (marker.kind != MARKER_FLAG && other - (marker.kind == MARKER_INDEX) < turn))
        return false;
    return item->successor || turn <= turn_in(survey->latest_files, scope);
}

static bool must_withdraw(const struct survey *survey, const struct present *item,
                          struct marker marker)
{
    g_autofree char *scope = marker_scope(item->carried, marker.levels);
    return is_renewed(survey, item->carried, marker) || is_redone(survey, item, marker, scope) ||
           has_made_way(survey, item, marker, scope) || rides_ahead(survey, item, marker, scope);
}

/* Content that is to stay comes back by way of staging. */
static void withdraw(struct present *item)
{
    item->moves = item->stays;
    item->stays = false;
    item->cleared = true;
    if (item->successor) {
        item->successor->occupant = NULL;
        item->successor->renews = true;
    }
    item->successor = NULL;
}

static bool follows_marker(const struct survey *survey, const struct present *item)
{
    int64_t turn = turn_of_leaving(survey->turns, item);
    g_autofree char *above = g_strdup(item->carried);
    for (bool more = true; more;) {
        more = path_pop(above);
        if (MIN(first_marker_of(survey, above), turn_in(survey->first_flags, above) ?: INT64_MAX) <
            turn)
            return true;
    }
    return false;
}

static void decide(const struct survey *survey, struct present *item)
{
    struct marker marker = turns_marker(survey->turns, item->carried);
    if (marker.kind && must_withdraw(survey, item, marker))
        withdraw(item);
    else if (item->successor && !item->stays && !item->unsettled)
        item->lingers = marker.kind || follows_marker(survey, item);
}

void match_markers(const struct match *match)
{
    g_autoptr(GHashTable) growing = paths_new(), latest_files = paths_new(),
                          destructions = paths_new(), renewed = paths_new(),
                          first_markers = paths_new(), first_flags = paths_new(),
                          contents = g_hash_table_new(NULL, NULL);
    struct survey survey = {match->rules->turns, growing,     latest_files, destructions, renewed,
                            first_markers,       first_flags, contents};
    FOR_EACH(struct wanted, item, match->wanted)
        survey_wanted(&survey, item);
    FOR_EACH(struct present, item, match->present)
        survey_present(&survey, item);
    FOR_EACH(struct present, item, match->present)
        if (item->place->kind == PLACE_FILE && !path_is_hidden(item->place->path))
            decide(&survey, item);
    FOR_EACH(struct wanted, item, match->wanted) {
        struct marker marker = turns_marker(survey.turns, item->place->path);
        item->renews |= marker.kind && is_renewed(&survey, item->place->path, marker);
    }
}
