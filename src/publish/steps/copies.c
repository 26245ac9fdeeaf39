#include "publish/steps/copies.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/changed_names.h"
#include "journal/references.h"
#include "publish/cut.h"
#include "remote/retry.h"

/* What the mirror knows of a source's copy. */
struct copy {
    struct place *old; /* if it is still wanted, and was made before an interruption */
    bool is_missing;
};

/* With the journal's lock, as are the next four. */
static bool has_its_name(struct journal *journal, const struct place *place)
{
    g_autoptr(entry_t) entry = place_find_name(journal, place);
    return entry != NULL;
}

/* Markers are copied last. A marker that waits has its content in the attic, and no copy. */
static bool is_content_of_file(struct journal *journal, const struct place *source)
{
    struct node node;
    return node_get(journal, source->ino, &node) && node.nlink > 0 &&
           node.version == source->version && !plan_is_marker(path_name(source->path));
}

/* For a source without a copy, as after a listing has missed that. Gathering comes before the
 * copies. A file that has another name by now may be about to become a marker, so only its deletion
 * waits. */
static bool needs_copy(const struct publish_parts *parts, const struct place *source,
                       enum step_phase phase)
{
    if (phase == PHASE_GATHER || !is_content_of_file(parts->journal, source))
        return false;
    g_autoptr(GPtrArray) places = places_of_version(parts->journal, source->version);
    bool is_last = places->len == 1;
    return (is_last && phase == PHASE_RETIRE) ||
           ((is_last || !parts->options->record_links) && has_its_name(parts->journal, source));
}

/* Once another directory has taken the old name, only `target` leads to the copy. */
static GPtrArray *twins_of(struct journal *journal, const struct place *source, const char *target)
{
    GPtrArray *twins = places_beside(journal, source);
    g_autoptr(place_t) twin = target && twins->len == 0 ? place_get(journal, target) : NULL;
    if (twin && twin->ino == source->ino && twin->version == source->version)
        g_ptr_array_add(twins, g_steal_pointer(&twin));
    return twins;
}

static struct copy find_copy(const struct publish_parts *parts, const struct place *source,
                             const char *target, enum step_phase phase)
{
    g_autoptr(GPtrArray) twins = twins_of(parts->journal, source, target);
    FOR_EACH(struct place, twin, twins)
        if (twin->noted <= parts->progress->resumed &&
            version_is_needed(parts->journal, source->version, 0))
            return (struct copy){.old = place_copy(twin)};
    return (struct copy){.is_missing = twins->len == 0 && needs_copy(parts, source, phase)};
}

/* With the journal's lock. The steps may be interrupted before one is parked for it. */
static void forget_copy(struct journal *journal, const struct place *copy)
{
    changed_names_note_place(journal, copy);
    place_remove(journal, copy->path);
    dirty_mark(journal, copy->ino);
}

/* One that is there counts as new, so that the next marker or the deletion need not ask again. */
static struct error *look_at_old(const struct publish_parts *parts, const struct place *old,
                                 bool *is_missing)
{
    struct store_item found;
    TRY(store_look(parts->store, old->path, &found));
    *is_missing = found.type == STORE_NOTHING;
    TRY(*is_missing ? remote_confirm_for_step(parts->remote, false) : NULL);
    journal_enter_briefly(parts->journal);
    if (*is_missing)
        forget_copy(parts->journal, old);
    else
        place_note_seen(parts->journal, old);
    return journal_leave(parts->journal, NULL);
}

static struct error *check_copy_of(const struct publish_parts *parts, const struct place *source,
                                   const char *target, enum step_phase phase, bool *is_missing)
{
    journal_enter_briefly(parts->journal);
    struct copy copy = find_copy(parts, source, target, phase);
    g_autoptr(place_t) old = copy.old;
    TRY(journal_leave(parts->journal, NULL));
    *is_missing = copy.is_missing;
    TRY(old ? look_at_old(parts, old, is_missing) : NULL);
    parts->progress->followups |= *is_missing ? FOLLOWUP_COMMIT : 0;
    return NULL;
}

struct error *copies_await(const struct publish_parts *parts, const struct step *step)
{
    bool is_missing;
    TRY(check_copy_of(parts, step->from, NULL, step->phase, &is_missing));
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

/* Sources, of which ROWS_AT_ONCE are checked side by side. */
struct batch {
    const struct publish_parts *parts;
    struct obstacles *obstacles;
    GPtrArray *sources, *targets; /* struct place, and the path at which each belongs */
    bool is_missing[ROWS_AT_ONCE];
    enum step_phase phases[ROWS_AT_ONCE]; /* see needs_copy */
};

/* A name that the store keeps failing for holds up the markers, but not the commit. */
static struct error *check_one(void *context, size_t index)
{
    struct batch *batch = context;
    struct retry retry = {batch->parts->remote, .kind = RETRY_FOR_COMMIT};
    while (retry_next(&retry))
        retry.error =
            check_copy_of(batch->parts, batch->sources->pdata[index], batch->targets->pdata[index],
                          batch->phases[index], &batch->is_missing[index]);
    AUTO_ERROR *error = retry.error;
    batch->is_missing[index] |= error != NULL;
    return error ? remote_confirm_for_step(batch->parts->remote, false) : NULL;
}

static struct error *check_batch(struct batch *batch)
{
    TRY(pool_for(batch->parts->remote->workers, batch->sources->len, check_one, batch));
    for (unsigned i = 0; i < batch->sources->len; i++)
        if (batch->is_missing[i])
            obstacles_add(batch->obstacles, &(struct step){.from = batch->sources->pdata[i],
                                                           .to = batch->targets->pdata[i],
                                                           .outcome = STEP_PARKED});
    g_ptr_array_set_size(batch->sources, 0);
    g_ptr_array_set_size(batch->targets, 0);
    return NULL;
}

static struct error *add_to_batch(struct batch *batch, const struct place *source, const char *to,
                                  enum step_phase phase)
{
    batch->phases[batch->sources->len] = phase;
    g_ptr_array_add(batch->sources, place_copy(source));
    g_ptr_array_add(batch->targets, g_strdup(to));
    return batch->sources->len == ROWS_AT_ONCE ? check_batch(batch) : NULL;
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
        if (!has_its_name(journal, places->pdata[i]))
            g_ptr_array_remove_index(places, i);
    return journal_leave(journal, NULL);
}

static struct error *add_all_below(struct batch *batch, const char *from, const char *to)
{
    g_autofree char *after = g_strdup("");
    while (after) {
        g_autoptr(GPtrArray) page = NULL;
        TRY(read_page(batch->parts->journal, from, &after, &page));
        FOR_EACH(struct place, place, page) {
            g_autofree char *target = path_join(to, path_name(place->path));
            TRY(place->kind == PLACE_DIRECTORY ? add_all_below(batch, place->path, target)
                                               : add_to_batch(batch, place, target, PHASE_MARKERS));
        }
    }
    return NULL;
}

/* With the journal's lock. The places of the marker's directory, unless it has got this one since
 * the latest interruption. If a listing has dropped that, the marker's source shows the way. */
static GPtrArray *places_to_check(const struct publish_parts *parts, const struct step *marker,
                                  const char *directory)
{
    g_autoptr(place_t) place = place_get(parts->journal, directory);
    if (place && place->ino)
        return place->noted <= parts->progress->resumed
                   ? places_of_inode(parts->journal, place->ino)
                   : places_new();
    g_autofree char *origin = path_parent(marker->from->path);
    g_autoptr(place_t) old = place_get(parts->journal, origin);
    g_autofree char *belongs = old && old->ino ? tree_stored_path(parts->journal, old->ino) : NULL;
    return belongs && g_str_equal(belongs, directory) ? places_of_inode(parts->journal, old->ino)
                                                      : places_new();
}

static struct error *add_all_beside(struct batch *batch, const struct step *marker,
                                    const char *directory)
{
    journal_enter_briefly(batch->parts->journal);
    g_autoptr(GPtrArray) places = places_to_check(batch->parts, marker, directory);
    TRY(journal_leave(batch->parts->journal, NULL));
    FOR_EACH(struct place, place, places)
        if (!g_str_equal(place->path, directory))
            TRY(add_all_below(batch, place->path, directory));
    return NULL;
}

struct error *copies_check_for_markers(const struct publish_parts *parts, struct step **steps,
                                       size_t count, struct obstacles *obstacles)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) sources = places_new(), targets = g_ptr_array_new_with_free_func(g_free);
    struct batch batch = {parts, obstacles, sources, .targets = targets};
    for (size_t i = 0; i < count; i++) {
        if (steps[i]->outcome != STEP_PENDING)
            continue;
        char *directory = path_parent(steps[i]->to);
        if (g_hash_table_add(seen, directory) && *directory)
            TRY(add_all_beside(&batch, steps[i], directory));
    }
    return check_batch(&batch);
}

/* What a record's steps say about their sources. */
struct intent {
    GHashTable *awaited; /* versions of which a copy is still to be made */
    GHashTable *spent;   /* paths that an earlier run of these steps may have emptied */
    bool fresh;
};

static const struct place *file_destroyed_by(const struct step *step)
{
    const struct place *place = step->op == STEP_DELETE ? step->from : step->replaces;
    bool is_file = place && place->kind == PLACE_FILE && !path_is_hidden(place->path);
    return step->outcome == STEP_PENDING && is_file ? place : NULL;
}

static void note_intent(struct intent *intent, const struct step *step)
{
    if (step->outcome != STEP_DONE && step->from && step->to)
        g_hash_table_add(intent->awaited, KEY(step->from->version));
    if (!intent->fresh && file_destroyed_by(step))
        g_hash_table_add(intent->spent, file_destroyed_by(step)->path);
}

/* With the journal's lock, as is the next. */
static char *first_stored_path(struct journal *journal, int64_t ino)
{
    g_autoptr(GPtrArray) names = entries_of(journal, ino);
    const struct entry *entry = names->len > 0 ? names->pdata[0] : NULL;
    g_autofree char *parent = entry ? tree_stored_path(journal, entry->parent) : NULL;
    return parent ? path_join(parent, entry_stored_name(entry)) : NULL;
}

/* Where the source's copy lies or belongs, or NULL if it needs none. */
static char *target_of(struct journal *journal, const struct place *source)
{
    struct node node;
    if (!is_content_of_file(journal, source) || !node_get(journal, source->ino, &node))
        return NULL;
    g_autoptr(GPtrArray) places = places_beside(journal, source);
    if (places->len == 0 && node.nlink > ROWS_AT_ONCE) /* too many to search for each of them */
        return NULL;
    if (places->len == 0) /* its directory may be another by now */
        g_ptr_array_extend_and_steal(places, places_of_inode(journal, source->ino));
    FOR_EACH(struct place, place, places)
        if (place->version == source->version && !g_str_equal(place->path, source->path) &&
            g_str_equal(path_name(place->path), path_name(source->path)))
            return g_strdup(place->path);
    return first_stored_path(journal, source->ino);
}

static struct error *add_source(struct batch *batch, const struct intent *intent,
                                const struct place *source)
{
    journal_enter_briefly(batch->parts->journal);
    g_autofree char *target = target_of(batch->parts->journal, source);
    TRY(journal_leave(batch->parts->journal, NULL));
    if (!target || g_str_equal(target, source->path) ||
        g_hash_table_contains(intent->spent, target))
        return NULL;
    /* Only an earlier run can have taken a copy from the mirror that the plan counts on. */
    bool is_due = !intent->fresh && !g_hash_table_contains(intent->awaited, KEY(source->version));
    return add_to_batch(batch, source, target, is_due ? PHASE_RETIRE : PHASE_GATHER);
}

/* A parked deletion may be left from a commit that has given its directory's name to another. */
static struct error *is_check_at_deletion_late(struct journal *journal, const GPtrArray *steps,
                                               bool *is_late)
{
    journal_enter_briefly(journal);
    *is_late = parked_any_retried(journal) || parked_any(journal);
    FOR_EACH(struct step, step, steps)
        *is_late |= step->phase == PHASE_MARKERS || (step->op == STEP_MKDIR && step->replaces);
    return journal_leave(journal, NULL);
}

struct error *copies_check_ahead(const struct publish_parts *parts, const GPtrArray *steps,
                                 bool fresh, struct obstacles *obstacles)
{
    bool is_late;
    TRY(is_check_at_deletion_late(parts->journal, steps, &is_late));
    if (!is_late)
        return NULL;
    g_autoptr(GHashTable) awaited = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) spent = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) sources = places_new(), targets = g_ptr_array_new_with_free_func(g_free);
    struct intent intent = {awaited, spent, fresh};
    struct batch batch = {parts, obstacles, sources, .targets = targets};
    FOR_EACH(struct step, step, steps)
        note_intent(&intent, step);
    FOR_EACH(struct step, step, steps)
        if (file_destroyed_by(step))
            TRY(add_source(&batch, &intent, file_destroyed_by(step)));
    return check_batch(&batch);
}
