/* The executor for stores that have directories and rename. */
#include "publish/steps/move.h"
#include "publish/upload.h"

static struct error *make_directory(const struct attempt *attempt)
{
    struct step_modes *modes = attempt->execution->modes;
    struct step *step = attempt->step;
    struct store_item found;
    struct error *error = step_modes_mkdir(modes, step);
    bool ours = !error || (!attempt->first && !step->replaces);
    if (!error)
        listing_cache_note_created(attempt->execution->listings, step->to);
    if (error_is(error, ERROR_ABSENT) || error_is(error, ERROR_CONFLICT)) {
        error_free(g_steal_pointer(&error));
        TRY(store_look(attempt->parts->store, step->to, &found));
        if (found.type == STORE_FILE || found.type == STORE_OTHER)
            TRY(conflict_keep(attempt->parts, step->to, step->to, &found));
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
    TRY(error_is(unseen, ERROR_PERMANENT) ? error_reclassify(unseen, ERROR_RETRYABLE) : unseen);
    step_succeed_as(step, &found,
                    stamp_is_unproven(step->from->stamp) ? TICK_RUNNING : stamp_tick(store, &found),
                    NULL);
    return NULL;
}

/* The time on the store is a courtesy, so a refusal changes nothing. */
static struct error *keep(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    struct store_item found = {.type = STORE_NOTHING};

    TRY(step_modes_prepare(attempt->execution->modes, step, attempt->first));
    if (step->mtime != step->from->mtime && store_has(attempt->parts->store, STORE_SETS_TIME))
        TRY(place_look(attempt->parts, step->from, step->from->path, &found));
    TRY(place_matches(step->from, &found)
            ? set_time(attempt->parts->store, step)
            : targets_accept_if_ours(attempt, step->from->path, &found));
    step->outcome = STEP_DONE;
    return NULL;
}

static struct error *delete_place(const struct attempt *attempt)
{
    struct place *place = attempt->step->from;
    g_autofree char *slot = targets_slot(attempt);
    if (!attempt->first && place->kind == PLACE_FILE)
        TRY(displaced_settle(attempt->parts, slot, place));
    TRY(targets_check_delete(attempt));
    if (attempt->step->outcome != STEP_PENDING)
        return NULL;
    struct error *error =
        place->kind == PLACE_DIRECTORY
            ? error_ignore(attempt->parts->store->ops->rmdir(attempt->parts->store, place->path),
                           ERROR_CONFLICT)
            : displaced_delete(attempt->parts, slot, place);
    TRY(error_ignore(error, ERROR_ABSENT));
    step_succeed(attempt->step, NULL, NULL);
    return NULL;
}

/* What is left of it after a failure is swept away. */
static struct error *stage_again(const struct publish_parts *parts, const struct step *step,
                                 struct place *staged)
{
    struct store_item stored = {.type = STORE_NOTHING};
    staged->path = upload_new_name(parts);
    if (step->from->kind == PLACE_FILE) /* a later step may have marked it as busy */
        TRY(content_fingerprint_place(parts->content, step->from));
    AUTO_SOURCE source;
    TRY(version_source_open(parts, step->from->version, stamp_safe_time(parts->store, step->mtime),
                            &source));
    TRY(upload_file(&source, &staged->path, 0, &stored, &staged->hash_checked));
    staged->stamp = stamp_to_text(&stored, stamp_tick(parts->store, &stored));
    return store_flush(parts->store);
}

static struct error *stage_and_move(const struct attempt *attempt)
{
    struct step *step = attempt->step, move = *step;
    move.op = STEP_MOVE;
    g_autoptr(place_t) staged = move.from = place_copy(&(struct place){
        .kind = PLACE_FILE, .version = step->from->version, .size = step->from->size});
    AUTO_ERROR *error = stage_again(attempt->parts, step, staged);
    if (error_is(error, ERROR_SOURCE_CHANGED))
        return targets_judge(attempt);
    move.staged = true;
    struct attempt moving = attempt_again(attempt, &move);
    error = error ?: move_run(&moving);
    if (!error && move.outcome == STEP_DONE)
        step_succeed(step, move.stamp ?: staged->stamp, move.checked);
    else if (!error)
        error = error_new(ERROR_RETRYABLE, "%s", move.cause);
    step_reset(&move);
    return g_steal_pointer(&error);
}

/* For a step that was planned for an object store. This one cannot copy, so the content is staged
 * once more and moved. Until the target has it, its source stays. */
static struct error *copy(const struct attempt *attempt)
{
    struct step *step = attempt->step, move = *step;
    struct store_item found;
    move.op = STEP_MOVE;
    TRY(place_look(attempt->parts, step->replaces, step->to, &found));
    if (!place_matches(step->replaces, &found))
        TRY(targets_accept_if_ours(attempt, step->to, &found));
    struct attempt moving = attempt_again(attempt, &move);
    g_autofree char *slot = targets_slot(&moving);
    if (step->outcome != STEP_PENDING)
        return step->replaces ? displaced_settle(attempt->parts, slot, step->replaces) : NULL;
    /* A read could not tell a changed source from one that this commit is moving. */
    bool intact = true;
    if (step->from->kind == PLACE_FILE)
        TRY(targets_check_source(attempt, &intact));
    return intact ? stage_and_move(attempt) : targets_judge(attempt);
}

struct error *rename_executor_run(const struct attempt *attempt)
{
    switch (attempt->step->op) {
    case STEP_MKDIR:
        return make_directory(attempt);
    case STEP_MOVE:
        return move_run(attempt);
    case STEP_RELABEL:
        return keep(attempt);
    case STEP_DELETE:
        return delete_place(attempt);
    default:
        return copy(attempt);
    }
}
