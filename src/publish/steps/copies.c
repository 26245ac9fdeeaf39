#include "publish/steps/copies.h"

#include "base/scope.h"
#include "journal/marker_globs.h"
#include "publish/steps/copy_looks.h"

/* What the mirror knows of a source's copy. */
struct copy {
    struct place *old; /* if it is still wanted, and was made before an interruption */
    bool is_missing;
};

/* With the journal's lock, as is the next. For a source without a copy, as after a listing has
 * missed that. Gathering comes before the copies. A file that has another name by now may be about
 * to become a marker, so only its deletion waits. */
static bool needs_copy(const struct publish_parts *parts, const struct place *source,
                       enum step_phase phase)
{
    if (phase == PHASE_GATHER || !source_is_current(parts->journal, source))
        return false;
    g_autoptr(GPtrArray) places = places_of_version(parts->journal, source->version);
    bool is_last = places->len == 1;
    return (is_last && phase == PHASE_RETIRE) ||
           ((is_last || !parts->options->record_links) && place_has_name(parts->journal, source));
}

static struct copy find_copy(const struct publish_parts *parts, const struct place *source,
                             enum step_phase phase)
{
    g_autoptr(GPtrArray) twins = places_beside(parts->journal, source);
    FOR_EACH(struct place, twin, twins)
        if (copy_needs_look(parts, twin))
            return (struct copy){.old = place_copy(twin)};
    return (struct copy){.is_missing = twins->len == 0 && needs_copy(parts, source, phase)};
}

static struct error *check_copy_of(const struct publish_parts *parts, const struct place *source,
                                   enum step_phase phase, bool *is_missing)
{
    journal_enter_briefly(parts->journal);
    struct copy copy = find_copy(parts, source, phase);
    g_autoptr(place_t) old = copy.old;
    TRY(journal_leave(parts->journal, NULL));
    *is_missing = copy.is_missing;
    return old ? copy_look(parts, old, is_missing) : NULL;
}

struct error *copies_await(const struct publish_parts *parts, const struct step *step)
{
    bool is_missing;
    TRY(check_copy_of(parts, step->from, step->phase == PHASE_GATHER ? PHASE_GATHER : PHASE_RETIRE,
                      &is_missing));
    parts->progress->followups |= is_missing ? FOLLOWUP_COMMIT : 0;
    return is_missing ? error_new(ERROR_WAITS_FOR_OTHERS, "it waits until it is copied again")
                      : NULL;
}

/* With the journal's lock. A listing may have dropped its new place. */
static bool is_moving(struct journal *journal, const char *directory)
{
    g_autoptr(place_t) place = place_get(journal, directory);
    if (!place || !place->ino)
        return false;
    g_autoptr(GPtrArray) places = places_of_inode(journal, place->ino);
    g_autofree char *belongs = tree_stored_path(journal, place->ino);
    return places->len > 1 || (belongs && !g_str_equal(belongs, directory));
}

struct error *copies_are_concerned(struct journal *journal, struct step **steps, size_t count,
                                   bool *concerned)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    *concerned = false;
    for (size_t i = 0; i < count && !*concerned; i++) {
        char *directory = path_parent(steps[i]->from->path);
        if (!g_hash_table_add(seen, directory))
            continue;
        journal_enter_briefly(journal);
        *concerned = is_moving(journal, directory);
        TRY(journal_leave(journal, NULL));
    }
    return NULL;
}

static struct error *look_below_marker(const struct publish_parts *parts, struct copy_check *check)
{
    return check_copy_of(parts, check->source, PHASE_MARKERS, &check->is_missing);
}

static void hold_back_marker(void *obstacles, const struct copy_check *failed)
{
    obstacles_add(
        obstacles,
        &(struct step){.from = failed->source, .to = failed->copy->path, .outcome = STEP_PARKED});
}

/* Gives a page of the directory, without what has left it. Sets *after to NULL at the end. */
static struct error *read_page(struct journal *journal, const char *directory, char **after,
                               GPtrArray **page)
{
    g_autofree char *previous = g_steal_pointer(after);
    journal_enter_briefly(journal);
    GPtrArray *places = *page = places_in_after(journal, directory, previous, ROWS_AT_ONCE);
    if (places->len == ROWS_AT_ONCE)
        *after = g_strdup(path_name(((struct place *)places->pdata[places->len - 1])->path));
    for (unsigned i = places->len; i-- > 0;)
        if (!place_has_name(journal, places->pdata[i]))
            g_ptr_array_remove_index(places, i);
    return journal_leave(journal, NULL);
}

/* A file that becomes a marker by the move is copied in its turn. */
static struct error *add_all_below(struct copy_batch *batch, const char *globs, const char *from,
                                   const char *to)
{
    g_autofree char *after = g_strdup("");
    while (after) {
        g_autoptr(GPtrArray) page = NULL;
        TRY(read_page(batch->parts->journal, from, &after, &page));
        FOR_EACH(struct place, place, page) {
            g_autofree char *target = path_join(to, path_name(place->path));
            if (place->kind == PLACE_DIRECTORY)
                TRY(add_all_below(batch, globs, place->path, target));
            else if (!marker_of(globs, target).kind)
                TRY(copy_batch_add(batch, place, &(struct place){.path = target}));
        }
    }
    return NULL;
}

/* With the journal's lock. The places of a directory above a marker, unless it has got this one
 * since the latest interruption. If a listing has dropped that, `origin` above its source shows the
 * way. */
static GPtrArray *places_to_check(const struct publish_parts *parts, const char *origin,
                                  const char *directory)
{
    g_autoptr(place_t) place = place_get(parts->journal, directory);
    if (place && place->ino)
        return place->noted <= parts->progress->resumed
                   ? places_of_inode(parts->journal, place->ino)
                   : places_new();
    g_autoptr(place_t) old = place_get(parts->journal, origin);
    g_autofree char *belongs = old && old->ino ? tree_stored_path(parts->journal, old->ino) : NULL;
    return belongs && g_str_equal(belongs, directory) ? places_of_inode(parts->journal, old->ino)
                                                      : places_new();
}

static struct error *add_all_beside(struct copy_batch *batch, const char *origin,
                                    const char *directory)
{
    journal_enter_briefly(batch->parts->journal);
    g_autoptr(GPtrArray) places = places_to_check(batch->parts, origin, directory);
    g_autofree char *globs = g_strdup(marker_globs(batch->parts->journal));
    TRY(journal_leave(batch->parts->journal, NULL));
    FOR_EACH(struct place, place, places)
        if (!g_str_equal(place->path, directory))
            TRY(add_all_below(batch, globs, place->path, directory));
    return NULL;
}

struct error *copies_check_for_markers(const struct publish_parts *parts, struct step **steps,
                                       size_t count, GHashTable *seen, struct obstacles *obstacles)
{
    g_auto(copy_batch_t) batch = {parts, look_below_marker, hold_back_marker, .context = obstacles};
    for (size_t i = 0; i < count; i++) {
        if (steps[i]->outcome != STEP_PENDING || !step_brings_marker(steps[i]))
            continue;
        for (int levels = 1; levels <= steps[i]->scope; levels++) {
            char *directory = marker_scope(steps[i]->to, levels);
            g_autofree char *origin = marker_scope(steps[i]->from->path, levels);
            if (g_hash_table_add(seen, directory) && *directory)
                TRY(add_all_beside(&batch, origin, directory));
        }
    }
    return copy_batch_run(&batch);
}
