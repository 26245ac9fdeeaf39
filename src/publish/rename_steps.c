/* Steps on a store that has directories and renames. */
#include "publish/run.h"

struct error *step_mkdir(const struct attempt *attempt)
{
    struct store *store = attempt->run->store;
    struct step *step = attempt->step;
    struct store_item found;
    struct error *error = store->ops->mkdir(store, step->to);
    if (!error)
        lookout_note_created(attempt->run->lookout, step->to);
    if (error_is(error, ERROR_ABSENT) || error_is(error, ERROR_CONFLICT)) {
        error_free(g_steal_pointer(&error));
        TRY(store_look(store, step->to, &found));
        if (found.type == STORE_FILE || found.type == STORE_OTHER)
            TRY(save_conflict(attempt, &found));
        if (found.type != STORE_DIRECTORY)
            error = make_missing_path(attempt->run, step->to);
    }
    if (!error)
        step_succeed(step, NULL, NULL);
    return error;
}

/* Where a rename cannot replace, the old file steps aside first. A crash in between leaves the name
 * empty, and running the step again fills it. */
static struct error *replace_in_two_steps(const struct attempt *attempt)
{
    struct store *store = attempt->run->store;
    struct publisher *publisher = attempt->run->publisher;
    const struct step *step = attempt->step;
    journal_enter(publisher->journal);
    g_autofree char *old = new_stage_name(publisher);
    TRY(journal_leave(publisher->journal, NULL));
    TRY(store->ops->rename(store, step->to, old));
    struct error *error = store->ops->rename(store, step->from->path, step->to);
    if (!error)
        error_free(store->ops->remove(store, old));
    else if (error->kind != ERROR_RETRYABLE)
        error_free(store->ops->rename(store, old, step->to));
    return error;
}

/* Somebody may have made a directory anew after it was moved. What it held tells the two apart. */
static struct error *has_directory_moved(const struct attempt *attempt, bool *moved)
{
    struct journal *journal = attempt->run->publisher->journal;
    const struct step *step = attempt->step;
    struct store_item found;
    TRY(store_look(attempt->run->store, step->to, &found));
    *moved = found.type == STORE_DIRECTORY;
    if (!*moved)
        return NULL;
    journal_enter(journal);
    g_autoptr(GPtrArray) known = places_in(journal, step->from->path);
    TRY(journal_leave(journal, NULL));
    for (unsigned i = 0; i < MIN(known->len, 8); i++) {
        struct place *child = known->pdata[i];
        g_autofree char *path = path_join(step->to, path_name(child->path));
        TRY(store_look(attempt->run->store, path, &found));
        TRY(step_recognise(attempt, child, path, &found));
        if ((*moved = place_matches(child, &found)))
            break;
    }
    return NULL;
}

/* Sets the outcome unless the source is there as it should be. */
static struct error *check_source(const struct attempt *attempt)
{
    const struct step *step = attempt->step;
    struct store_item source;
    bool moved = false;
    TRY(store_look(attempt->run->store, step->from->path, &source));
    TRY(step_recognise(attempt, step->from, step->from->path, &source));
    if (!attempt->first && step->from->kind == PLACE_DIRECTORY && source.type == STORE_DIRECTORY)
        TRY(has_directory_moved(attempt, &moved));
    return place_matches(step->from, &source) && !moved ? NULL : judge_by_target(attempt);
}

static struct error *rename_into_place(const struct attempt *attempt)
{
    struct store *store = attempt->run->store;
    const struct step *step = attempt->step;
    struct store_item found = {.type = STORE_NOTHING};
    if (!path_within(step->to, STORE_META))
        TRY(step_look(attempt, step->to, &found));
    TRY(step_recognise(attempt, step->replaces, step->to, &found));
    bool replacing = step->replaces && step->replaces->kind == PLACE_FILE &&
                     place_matches(step->replaces, &found);
    if (found.type != STORE_NOTHING && !replacing) {
        TRY(check_source(attempt));
        if (step->outcome != STEP_PENDING)
            return NULL;
        TRY(save_conflict(attempt, &found));
    }
    if (replacing && !store_has(store, STORE_RENAMES_OVER))
        return replace_in_two_steps(attempt);
    struct error *error = store->ops->rename(store, step->from->path, step->to);
    if (!error_is(error, ERROR_CONFLICT) || !replacing)
        return error;
    error_free(error);
    return replace_in_two_steps(attempt);
}

static struct error *check_target(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    struct store_item found;
    bool readback = step->staged && wants_readback(attempt->run->publisher, step->from->version);
    if (step->from->kind == PLACE_DIRECTORY) {
        step_succeed(step, NULL, NULL);
        return NULL;
    }
    TRY(store_look(attempt->run->store, step->to, &found));
    if (!place_matches(step->from, &found))
        return judge_by_target(attempt);
    step_succeed(step, found.stamp.text, readback ? "readback" : "size");
    return NULL;
}

/* Not every server says why a rename has failed, and a parallel step may have made the parent
 * since. */
static struct error *retry_with_parent(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    struct store_item found = {.type = STORE_DIRECTORY};
    g_autofree char *parent = path_parent(step->to);
    TRY(check_source(attempt));
    if (step->outcome != STEP_PENDING)
        return NULL;
    if (*parent)
        TRY(store_look(attempt->run->store, parent, &found));
    if (found.type != STORE_DIRECTORY)
        TRY(make_missing_path(attempt->run, parent));
    return rename_into_place(&(struct attempt){attempt->run, step, .retried = true});
}

struct error *step_move(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    if (!attempt->first || !step->staged)
        TRY(check_source(attempt));
    if (step->outcome != STEP_PENDING)
        return NULL;
    struct error *error = rename_into_place(attempt);
    if (error && error->kind != ERROR_RETRYABLE) {
        error_free(error);
        error = retry_with_parent(attempt);
    }
    if (error || step->outcome != STEP_PENDING)
        return error;
    /* Parking would leave the mirror believing that the rename has not happened. */
    error = error_ignore(check_target(attempt), ERROR_PERMANENT);
    if (!error && step->outcome == STEP_PENDING)
        step_succeed(step, NULL, NULL);
    return error;
}

/* The time on the store is a courtesy, so a refusal changes nothing. */
struct error *step_keep(const struct attempt *attempt)
{
    struct store *store = attempt->run->store;
    struct step *step = attempt->step;
    struct store_item found = {.type = STORE_NOTHING};
    if (step->mtime != step->from->mtime && store_has(store, STORE_SETS_TIME))
        TRY(store_look(store, step->from->path, &found));
    TRY(step_recognise(attempt, step->from, step->from->path, &found));
    if (place_matches(step->from, &found)) {
        TRY(error_ignore(store->ops->set_time(store, step->from->path, step->mtime),
                         ERROR_PERMANENT));
        TRY(store->ops->stat(store, step->from->path, &found));
        step_succeed(step, found.stamp.text, NULL);
    } else {
        TRY(accept_if_ours(attempt, step->from->path, &found));
    }
    step->outcome = STEP_DONE;
    return NULL;
}
