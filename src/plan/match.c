#include "plan/match.h"

#include <string.h>

#include "base/scope.h"
#include "plan/withdrawal.h"

static struct wanted *wanted_at(const struct match *match, const char *path)
{
    struct wanted *item = g_hash_table_lookup(match->wanted_by_key, path);
    g_autofree char *fold = !item && match->rules->folds_case ? path_fold(path) : NULL;
    return fold ? g_hash_table_lookup(match->wanted_by_key, fold) : item;
}

static struct present *nearest_directory(GHashTable *directories, const char *path)
{
    g_autofree char *above = g_strdup(path);
    while (path_pop(above)) {
        struct present *directory = g_hash_table_lookup(directories, above);
        if (directory)
            return directory;
    }
    return NULL;
}

static void inherit(const struct match *match, struct present *item, const struct present *above)
{
    const char *path = item->carried = item->place->path;
    if (!above)
        return;
    if (!g_str_equal(above->final, above->place->path)) {
        g_autofree char *carried =
            g_strconcat(above->final, path + strlen(above->place->path), NULL);
        item->carried = g_string_chunk_insert(match->paths, carried);
    }
    item->mover = above->moves ? above : above->mover;
    item->cleared = above->cleared && !above->moves;
    item->unsettled = above->unsettled || above->moves || above->cleared;
}

/* What is wanted exactly at the item's carried path and has its type. Anything else that is wanted
 * there clears the item. */
static struct wanted *claim_name(const struct match *match, struct present *item)
{
    struct wanted *next = item->cleared ? NULL : wanted_at(match, item->carried);
    if (next && is_directory(next->place) == is_directory(item->place) &&
        g_str_equal(next->place->path, item->carried))
        return next;
    item->cleared |= next != NULL;
    return NULL;
}

/* `movable` has the wanted directories that exist already, by inode. */
static void match_directory(const struct match *match, struct present *item, GHashTable *movable)
{
    struct wanted *self = g_hash_table_lookup(movable, &item->place->ino);
    struct wanted *next = claim_name(match, item);
    item->final = item->carried;
    if (self && self != next) {
        item->moves = true;
        item->cleared |= next != NULL;
        item->final = self->place->path;
        self->source = item;
    } else if (next && (self || !g_hash_table_contains(movable, &next->place->ino))) {
        /* A directory that was removed and made again can stay, under its new inode. */
        item->stays = true;
        item->successor = next;
        next->source = next->occupant = item;
    } else {
        item->cleared |= next != NULL;
    }
}

static void match_file(const struct match *match, struct present *item)
{
    struct wanted *next = item->place->kind == PLACE_FILE ? claim_name(match, item) : NULL;
    if (!next)
        return;
    item->successor = next;
    next->occupant = item;
    if (next->place->version == item->place->version) {
        item->stays = true;
        next->source = item;
    }
}

/* One that an object store has left half moved lies in two places, and goes on file by file. */
static GHashTable *movable_directories(const struct match *match)
{
    GHashTable *movable = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GHashTable) existing = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GHashTable) split = g_hash_table_new(g_int64_hash, g_int64_equal);
    FOR_EACH(struct present, item, match->present)
        if (is_directory(item->place) && match->rules->renames &&
            !g_hash_table_add(existing, (void *)&item->place->ino))
            g_hash_table_add(split, (void *)&item->place->ino);
    FOR_EACH(struct wanted, item, match->wanted)
        if (is_directory(item->place) && g_hash_table_contains(existing, &item->place->ino) &&
            !g_hash_table_contains(split, &item->place->ino))
            g_hash_table_insert(movable, (void *)&item->place->ino, item);
    return movable;
}

static void match_names(const struct match *match)
{
    g_autoptr(GHashTable) movable = movable_directories(match);
    g_autoptr(GHashTable) directories = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH(struct present, item, match->present) {
        inherit(match, item, nearest_directory(directories, item->place->path));
        if (is_directory(item->place)) {
            match_directory(match, item, movable);
            g_hash_table_insert(directories, item->place->path, item);
        } else {
            match_file(match, item);
        }
    }
}

/* A file that is deleted from a directory which moves has had several paths. */
int64_t turn_of_leaving(const struct turns *turns, const struct present *item)
{
    bool is_carried = !g_str_equal(item->carried, item->place->path);
    return turns_first(turns, is_carried ? NULL : item->carried, item->place->ino);
}

static void take_source(struct wanted *item, struct present *source)
{
    item->source = source;
    source->moves = true;
}

/* Files that can be given a new name, by version. An upload can get only the name it was begun
 * for, so it is handed out here. */
static GHashTable *offer_sources(const struct match *match)
{
    GHashTable *offers = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    FOR_EACH(struct present, item, match->present) {
        const struct place *place = item->place;
        if (is_directory(place) || item->stays || item->moves)
            continue;
        if (place->kind == PLACE_UPLOAD) {
            struct wanted *target = wanted_at(match, place->target);
            if (target && !target->source && target->place->version == place->version &&
                g_str_equal(target->place->path, place->target))
                take_source(target, item);
            continue;
        }
        g_ptr_array_add(files, item);
    }
    for (unsigned i = files->len; i-- > 0;) {
        struct present *item = files->pdata[i];
        item->next_offer = g_hash_table_lookup(offers, &item->place->version);
        g_hash_table_insert(offers, (void *)&item->place->version, item);
    }
    return offers;
}

static void match_contents(const struct match *match)
{
    g_autoptr(GHashTable) offers = offer_sources(match);
    FOR_EACH(struct wanted, item, match->wanted) {
        struct present *source = g_hash_table_lookup(offers, &item->place->version);
        if (is_directory(item->place) || item->source || !source)
            continue;
        take_source(item, source);
        /* A copy leaves its source for the next name. */
        if (match->rules->renames || source->place->kind != PLACE_FILE)
            g_hash_table_insert(offers, (void *)&source->place->version, source->next_offer);
    }
}

static int by_path(const void *a, const void *b)
{
    return strcmp((*(struct present *const *)a)->place->path,
                  (*(struct present *const *)b)->place->path);
}

static void present_free(void *pointer)
{
    struct present *item = pointer;
    place_free(item->gathered);
    g_free(item);
}

struct match *match_new(const GPtrArray *before, const GPtrArray *after,
                        const struct plan_rules *rules)
{
    struct match *match = NEW(struct match, rules, g_ptr_array_new_with_free_func(present_free),
                              g_ptr_array_new_with_free_func(g_free),
                              g_hash_table_new(g_str_hash, g_str_equal), g_string_chunk_new(4096));
    FOR_EACH(struct place, place, before)
        g_ptr_array_add(match->present, NEW(struct present, .place = place));
    g_ptr_array_sort(match->present, by_path);
    FOR_EACH(struct place, place, after) {
        struct wanted *item = NEW(struct wanted, .place = place);
        g_ptr_array_add(match->wanted, item);
        g_autofree char *fold = rules->folds_case ? path_fold(place->path) : NULL;
        if (fold)
            g_hash_table_insert(match->wanted_by_key, g_string_chunk_insert(match->paths, fold),
                                item);
    }
    /* The store may tell twins apart after all, and then each has its own place. */
    FOR_EACH(struct wanted, item, match->wanted)
        g_hash_table_insert(match->wanted_by_key, item->place->path, item);
    match_names(match);
    if (rules->turns)
        match_markers(match);
    match_contents(match);
    g_clear_pointer(&match->wanted_by_key, g_hash_table_unref);
    return match;
}

void match_free(struct match *match)
{
    g_ptr_array_unref(match->present);
    g_ptr_array_unref(match->wanted);
    g_string_chunk_free(match->paths);
    g_free(match);
}
