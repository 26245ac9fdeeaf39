/* The executor for stores that have directories and rename. */
#include "base/scope.h"
#include "publish/checks.h"
#include "publish/modes/modes.h"
#include "publish/steps/move.h"
#include "publish/upload.h"

struct rename_executor {
    struct executor executor;
    struct remote *remote;
    struct store *store;
    struct uploader *uploader;
    const struct conflicts *conflicts;
    struct targets *targets;
    struct modes *modes;
    struct mover *mover;
    int64_t commit;
};

static struct error *make_directory(const struct rename_executor *self,
                                    const struct attempt *attempt)
{
    struct step_modes *modes = modes_for_steps(self->modes);
    struct step *step = attempt->step;
    struct store_item found;
    struct error *error = step_modes_mkdir(modes, step);
    bool ours = !error || (!attempt->first && !step->replaces);
    if (!error)
        listing_cache_note_created(targets_listings(self->targets), step->to);
    if (error_is(error, ERROR_ABSENT) || error_is(error, ERROR_CONFLICT)) {
        error_free(g_steal_pointer(&error));
        TRY(store_look(self->store, step->to, &found));
        if (found.type == STORE_FILE || found.type == STORE_OTHER)
            TRY(conflict_keep(self->conflicts, step->to, step->to, &found));
        if (found.type != STORE_DIRECTORY)
            error = step_modes_make_path(modes, step->to);
    }
    TRY(error ?: step_modes_finish_mkdir(modes, step, ours));
    step_succeed(step, NULL, NULL);
    return NULL;
}

/* A doubt about the old stamp passes to the new one. */
static struct error *set_time(struct store *store, struct step *step)
{
    struct store_item found;
    TRY(error_ignore(
        store->ops->set_time(store, step->from->path, stamp_safe_time(store, step->mtime)),
        ERROR_PERMANENT));
    /* Only another attempt at this commit would know the new stamp for its own. */
    struct error *unseen = store->ops->stat(store, step->from->path, &found);
    if (error_is(unseen, ERROR_PERMANENT))
        error_reclassify(unseen, ERROR_RETRYABLE);
    TRY(unseen);
    step_succeed_as(step, &found,
                    stamp_is_unproven(step->from->stamp) ? TICK_RUNNING : stamp_tick(store, &found),
                    NULL);
    return NULL;
}

/* The time on the store is a courtesy, so a refusal changes nothing. */
static struct error *keep(const struct rename_executor *self, const struct attempt *attempt)
{
    struct step *step = attempt->step;
    struct store_item found = {.type = STORE_NOTHING};
    bool matches = false;
    TRY(step_modes_prepare(modes_for_steps(self->modes), step, attempt->first));
    if (step->mtime != step->from->mtime && store_has(self->store, STORE_SETS_TIME))
        TRY(targets_find(self->targets, step->from, &found, &matches));
    TRY(matches ? set_time(self->store, step)
                : targets_accept_if_ours(self->targets, attempt, step->from->path, &found));
    step->outcome = STEP_DONE;
    return NULL;
}

static struct error *delete_place(const struct rename_executor *self, const struct attempt *attempt)
{
    struct place *place = attempt->step->from;
    g_autofree char *slot = displaced_slot(self->remote, self->commit, attempt->step);
    if (!attempt->first && place->kind == PLACE_FILE)
        TRY(displaced_settle(self->conflicts, slot, place));
    TRY(targets_check_delete(self->targets, attempt));
    if (attempt->step->outcome != STEP_PENDING)
        return NULL;
    struct error *error =
        place->kind == PLACE_DIRECTORY
            ? error_ignore(self->store->ops->rmdir(self->store, place->path), ERROR_CONFLICT)
            : displaced_delete(self->conflicts, slot, place);
    TRY(error_ignore(error, ERROR_ABSENT));
    step_succeed(attempt->step, NULL, NULL);
    return NULL;
}

/* What is left of it after a failure is swept away. */
static struct error *stage_again(const struct rename_executor *self, const struct step *step,
                                 struct place *staged)
{
    struct store_item stored = {.type = STORE_NOTHING};
    g_autofree char *name = random_name();
    staged->path = g_strconcat(STORE_STAGE "/", remote_writer(self->remote), "-", name, NULL);
    AUTO_SOURCE source;
    TRY(version_source_open(self->uploader, step->from->version,
                            stamp_safe_time(self->store, step->mtime), &source));
    TRY(upload_file(&source, staged->path, &stored, &staged->hash_checked));
    staged->stamp = stamp_to_text(&stored, stamp_tick(self->store, &stored));
    return store_flush(self->store);
}

static struct error *stage_and_move(const struct rename_executor *self,
                                    const struct attempt *attempt)
{
    struct step *step = attempt->step, move = *step;
    move.op = STEP_MOVE;
    g_autoptr(place_t) staged = move.from = place_copy(&(struct place){
        .kind = PLACE_FILE, .version = step->from->version, .size = step->from->size});
    AUTO_ERROR *error = stage_again(self, step, staged);
    if (error_is(error, ERROR_SOURCE_CHANGED))
        return targets_judge(self->targets, attempt);
    move.staged = true;
    error = error ?: mover_run(self->mover, &(struct attempt){&move, .retried = true});
    if (!error && move.outcome == STEP_DONE)
        step_succeed(step, move.stamp ?: staged->stamp, move.checked);
    else if (!error)
        error = error_new(ERROR_RETRYABLE, "%s", move.cause);
    step_reset(&move);
    return g_steal_pointer(&error);
}

/* For a step that was planned for an object store. This one cannot copy, so the content is staged
 * once more and moved. Until the target has it, its source stays. */
static struct error *copy(const struct rename_executor *self, const struct attempt *attempt)
{
    struct step *step = attempt->step, move = *step;
    struct store_item found;
    move.op = STEP_MOVE;
    TRY(store_look(self->store, step->to, &found));
    TRY(targets_recognise(self->targets, step->replaces, step->to, &found));
    if (!place_matches(step->replaces, &found))
        TRY(targets_accept_if_ours(self->targets, attempt, step->to, &found));
    g_autofree char *slot = displaced_slot(self->remote, self->commit, &move);
    if (step->outcome != STEP_PENDING)
        return step->replaces ? displaced_settle(self->conflicts, slot, step->replaces) : NULL;
    /* A read could not tell a changed source from one that this commit is moving. */
    bool intact = true;
    if (step->from->kind == PLACE_FILE)
        TRY(targets_find(self->targets, step->from, &found, &intact));
    return intact ? stage_and_move(self, attempt) : targets_judge(self->targets, attempt);
}

static struct error *run(struct executor *executor, const struct attempt *attempt)
{
    const struct rename_executor *self = (struct rename_executor *)executor;
    switch (attempt->step->op) {
    case STEP_MKDIR:
        return make_directory(self, attempt);
    case STEP_MOVE:
        return mover_run(self->mover, attempt);
    case STEP_RELABEL:
        return keep(self, attempt);
    case STEP_DELETE:
        return delete_place(self, attempt);
    default:
        return copy(self, attempt);
    }
}

static struct error *begin_wave(struct executor *executor, struct step **steps, size_t count)
{
    const struct rename_executor *self = (struct rename_executor *)executor;
    return listing_cache_prepare(targets_listings(self->targets), steps, count);
}

static struct error *begin(struct executor *executor)
{
    return modes_close(((struct rename_executor *)executor)->modes);
}

static struct error *end(struct executor *executor, bool fresh)
{
    return modes_open(((struct rename_executor *)executor)->modes, fresh);
}

static void free_executor(struct executor *executor)
{
    struct rename_executor *self = (struct rename_executor *)executor;
    g_free(self->mover);
    modes_free(self->modes);
    targets_free(self->targets);
    g_free(self);
}

struct executor *rename_executor_new(struct remote *remote, struct content *content,
                                     struct uploader *uploader, const struct conflicts *conflicts,
                                     const struct record *record)
{
    static const struct executor_ops ops = {begin_wave, run, free_executor, begin, end, NULL};
    struct rename_executor *self =
        NEW(struct rename_executor, .executor = {&ops}, .remote = remote,
            .store = remote_store(remote), .uploader = uploader, .conflicts = conflicts,
            .targets = targets_new(remote, content, conflicts),
            .modes = modes_new(remote, content, record), .commit = record->head.number);
    self->mover =
        mover_new(remote, self->targets, conflicts, modes_for_steps(self->modes), self->commit);
    return &self->executor;
}
