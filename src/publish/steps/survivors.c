/* A file's place is doomed if a pending step deletes or replaces it. The other places of its
 * content are survivors, and the one from which a step is still to copy that is the origin. */
#include "publish/steps/survivors.h"

#include <inttypes.h>

#include "base/scope.h"
#include "journal/backlog.h"
#include "publish/checks.h"
#include "publish/steps/copy_looks.h"

struct search {
    const struct publish_parts *parts;
    struct obstacles *obstacles;
    GHashTable *doomed;   /* paths */
    GHashTable *origins;  /* by version */
    GHashTable *searched; /* "inode/version", of which all places were read */
    GHashTable *lacking;  /* versions of which a survivor is missing */
    bool has_reused_name; /* an earlier run may have given a directory's name to another */
};

static const struct place *file_doomed_by(const struct step *step)
{
    const struct place *place = step->op == STEP_DELETE ? step->from : step->replaces;
    bool is_file = place && place->kind == PLACE_FILE && !path_is_hidden(place->path);
    return step->outcome == STEP_PENDING && is_file ? place : NULL;
}

static void note_step(struct search *search, const struct step *step, bool fresh)
{
    if (file_doomed_by(step))
        g_hash_table_add(search->doomed, file_doomed_by(step)->path);
    if (step->outcome != STEP_DONE && step->from && step->to &&
        !g_hash_table_contains(search->origins, KEY(step->from->version)))
        g_hash_table_insert(search->origins, KEY(step->from->version), step->from);
    search->has_reused_name |= !fresh && step->op == STEP_MKDIR && step->replaces;
}

/* Holds up the steps on that path, and the markers above it. */
static void block_path(struct obstacles *obstacles, char *path)
{
    obstacles_add(obstacles, &(struct step){.to = path, .outcome = STEP_PARKED});
}

static struct error *is_intact(const struct publish_parts *parts, struct place *place, bool *intact)
{
    struct store_item found;
    TRY(place_look(parts, place, place->path, &found));
    *intact = place_matches(place, &found);
    return NULL;
}

/* An earlier run may have deleted the origin itself. If it has also dealt with the source, nothing
 * is left to protect. */
static struct error *look_at_origin(const struct publish_parts *parts, struct copy_check *check)
{
    bool has_origin;
    TRY(is_intact(parts, check->copy, &has_origin));
    check->is_missing = false;
    return has_origin ? NULL : is_intact(parts, check->source, &check->is_missing);
}

/* The step that copies goes ahead, and finds out whether it is done or has lost its origin. */
static void hold_back_source(void *obstacles, const struct copy_check *failed)
{
    block_path(obstacles, failed->source->path);
}

/* After a second rename, the plan may copy from the first copy and not from the source. */
static struct error *check_origins(const struct search *search, const GPtrArray *steps)
{
    g_auto(copy_batch_t)
        batch = {search->parts, look_at_origin, hold_back_source, .context = search->obstacles};
    FOR_EACH(struct step, step, steps) {
        const struct place *source = file_doomed_by(step);
        const struct place *origin =
            source ? g_hash_table_lookup(search->origins, KEY(source->version)) : NULL;
        if (origin && origin->kind == PLACE_FILE && !g_str_equal(origin->path, source->path))
            TRY(copy_batch_add(&batch, source, origin));
    }
    return copy_batch_run(&batch);
}

/* Takes the array, and gives it back without what is doomed or has other content. */
static GPtrArray *survivors_among(const struct search *search, GPtrArray *places, int64_t version)
{
    for (unsigned i = places->len; i-- > 0;) {
        const struct place *place = places->pdata[i];
        if (place->version != version || g_hash_table_contains(search->doomed, place->path))
            g_ptr_array_remove_index_fast(places, i);
    }
    return places;
}

static void note_lack(struct search *search, const struct place *source, char *path)
{
    g_hash_table_add(search->lacking, KEY(source->version));
    block_path(search->obstacles, path);
}

/* With the journal's lock, as are the next three. */
static void note_all_lacking(struct search *search, const struct place *source)
{
    g_autoptr(GPtrArray) names = entries_of(search->parts->journal, source->ino);
    FOR_EACH(struct entry, name, names) {
        g_autofree char *above = tree_stored_path(search->parts->journal, name->parent);
        g_autofree char *path = above ? path_join(above, entry_stored_name(name)) : NULL;
        note_lack(search, source, path);
    }
    search->parts->progress->followups |= FOLLOWUP_COMMIT;
}

/* A listing or an earlier run may have taken copies from the mirror since the cut. Links that are
 * newer than the cut look the same, so names are counted only if the source may have been moved. */
static bool are_too_few(const struct search *search, const struct place *source, unsigned count)
{
    struct journal *journal = search->parts->journal;
    struct node node;
    if (g_hash_table_contains(search->origins, KEY(source->version)) ||
        !source_is_current(journal, source) || !node_get(journal, source->ino, &node))
        return false;
    bool is_moved = search->has_reused_name || place_has_name(journal, source);
    int64_t wanted = is_moved && !search->parts->options->record_links ? node.nlink : 1;
    if (count >= wanted)
        return false;
    /* The plan may hand it the place of another file with the same content. */
    g_autoptr(GPtrArray) alike =
        survivors_among(search, places_of_version(journal, source->version), source->version);
    return alike->len < wanted;
}

/* Once another directory has the old name, in this commit or in one that has parked the file, the
 * source does not tell which of the file's places is its copy. Otherwise any one will do. */
static GPtrArray *search_by_inode(struct search *search, const struct place *source)
{
    struct journal *journal = search->parts->journal;
    char *key = g_strdup_printf("%" PRId64 "/%" PRId64, source->ino, source->version);
    if (!g_hash_table_add(search->searched, key))
        return places_new();
    GPtrArray *copies =
        survivors_among(search, places_of_inode(journal, source->ino), source->version);
    if (are_too_few(search, source, copies->len))
        note_all_lacking(search, source);
    if (copies->len > 1 && !search->has_reused_name && !parked_is_recorded(journal, source->ino))
        g_ptr_array_set_size(copies, 1);
    return copies;
}

static GPtrArray *find_survivors(struct search *search, const struct place *source)
{
    g_autoptr(GPtrArray) twins =
        survivors_among(search, places_beside(search->parts->journal, source), source->version);
    return twins->len > 0 ? g_steal_pointer(&twins) : search_by_inode(search, source);
}

static struct error *add_survivors(struct copy_batch *batch, const struct place *source)
{
    journal_enter_briefly(batch->parts->journal);
    g_autoptr(GPtrArray) copies = find_survivors(batch->context, source);
    for (unsigned i = copies->len; i-- > 0;) {
        const struct place *copy = copies->pdata[i];
        if (path_is_hidden(copy->path) || !copy_needs_look(batch->parts, copy))
            g_ptr_array_remove_index_fast(copies, i);
    }
    TRY(journal_leave(batch->parts->journal, NULL));
    FOR_EACH(struct place, copy, copies)
        TRY(copy_batch_add(batch, source, copy));
    return NULL;
}

static struct error *look_at_survivor(const struct publish_parts *parts, struct copy_check *check)
{
    return copy_look(parts, check->copy, &check->is_missing);
}

static void hold_back_version(void *search, const struct copy_check *failed)
{
    note_lack(search, failed->source, failed->copy->path);
}

static struct error *check_survivors(struct search *search, const GPtrArray *steps)
{
    g_auto(copy_batch_t)
        batch = {search->parts, look_at_survivor, hold_back_version, .context = search};
    FOR_EACH(struct step, step, steps)
        if (file_doomed_by(step))
            TRY(add_survivors(&batch, file_doomed_by(step)));
    TRY(copy_batch_run(&batch));
    FOR_EACH(struct step, step, steps) {
        const struct place *source = file_doomed_by(step);
        if (source && g_hash_table_contains(search->lacking, KEY(source->version)))
            block_path(search->obstacles, source->path);
    }
    return NULL;
}

static bool has_half_moved_directory(const struct record *record)
{
    FOR_EACH(struct record_node, line, record->nodes)
        if (line->places->len > 1 &&
            ((struct place *)line->places->pdata[0])->kind == PLACE_DIRECTORY)
            return true;
    return false;
}

/* An ordinary commit makes each copy that it counts on, and needs no check. A parked deletion
 * may be left from a commit that has given its directory's name to another. */
static struct error *is_due(struct journal *journal, const struct record *record, bool fresh,
                            bool *due)
{
    *due = !fresh || has_half_moved_directory(record);
    journal_enter_briefly(journal);
    *due |= parked_any_retried(journal) || parked_any(journal);
    return journal_leave(journal, NULL);
}

struct error *survivors_check(const struct publish_parts *parts, const struct record *record,
                              bool fresh, struct obstacles *obstacles)
{
    bool due;
    TRY(is_due(parts->journal, record, fresh, &due));
    if (!due)
        return NULL;
    g_autoptr(GHashTable) doomed = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) origins = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) searched = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) lacking = g_hash_table_new(NULL, NULL);
    struct search search = {parts, obstacles, doomed, origins, searched, .lacking = lacking};
    FOR_EACH(struct step, step, record->steps)
        note_step(&search, step, fresh);
    return check_origins(&search, record->steps) ?: check_survivors(&search, record->steps);
}
