#include "publish/steps/move.h"

#include "adopt/immovable.h"
#include "publish/steps/reach.h"
#include "publish/steps/split_move.h"
#include "remote/trash.h"
#include "store/clock.h"

/* A second name keeps what is written to the old file up to the last moment. */
static struct error *replace(const struct attempt *attempt, bool *displaced)
{
    struct store *store = attempt->parts->store;
    const struct step *step = attempt->step;
    g_autofree char *slot = targets_slot(attempt);
    if (store_has(store, STORE_RENAMES_OVER)) {
        *displaced = store->ops->link != NULL;
        AUTO_ERROR *refusal = *displaced ? store->ops->link(store, step->to, slot) : NULL;
        if (error_is(refusal, ERROR_RETRYABLE))
            return g_steal_pointer(&refusal);
        struct error *error = store->ops->rename(store, step->from->path, step->to);
        if (!error_is(error, ERROR_CONFLICT))
            return error;
        error_free(error);
        if (*displaced)
            TRY(displaced_settle(attempt->parts, slot, step->replaces));
    }
    /* Where a rename cannot replace, the old file steps aside first. A crash in between leaves the
     * name empty, and running the step again fills it. */
    *displaced = true;
    TRY(trash_move(attempt->parts->remote->trash, step->to, slot));
    struct error *error = rename_to_free_name(store, step->from->path, step->to);
    if (error && !error_is(error, ERROR_RETRYABLE))
        error_free(rename_to_free_name(store, slot, step->to));
    return error;
}

/* Sets the outcome unless the source is there as it should be. */
static struct error *check_source(const struct attempt *attempt)
{
    const struct step *step = attempt->step;
    struct store_item source;
    bool moved = false;
    TRY(place_look(attempt->parts, step->from, step->from->path, &source));
    if (!attempt->first && step->from->kind == PLACE_DIRECTORY && source.type == STORE_DIRECTORY)
        TRY(split_move_finish(attempt, &moved));
    return place_matches(step->from, &source) && !moved ? NULL : targets_judge(attempt);
}

/* Another volume must stay where its mounts look for it. */
static struct error *clear_target(const struct publish_parts *parts, const char *path,
                                  const struct store_item *found)
{
    bool stays = false;
    if (found->type == STORE_DIRECTORY)
        TRY(directory_must_stay(listings_adopter(parts->listings), path, NULL, &stays));
    if (stays)
        return error_new(ERROR_READ_ONLY,
                         "on the store, /%s is or holds another stagefs volume: use another name",
                         path);
    return conflict_keep(parts, path, path, found);
}

static struct error *rename_into_place(const struct attempt *attempt, bool *displaced)
{
    struct store *store = attempt->parts->store;
    const struct step *step = attempt->step;
    struct store_item found = {.type = STORE_NOTHING};
    bool hidden = path_is_hidden(step->to);
    /* A listing will do where the rename itself refuses a name that has been taken since. */
    bool refuses = store->ops->rename_new || !store_has(store, STORE_RENAMES_OVER) ||
                   step->from->kind == PLACE_DIRECTORY;
    if (!hidden)
        TRY(refuses && !step->replaces ? targets_look(attempt, step->to, &found)
                                       : store_look(store, step->to, &found));
    TRY(place_recognise(attempt->parts, step->replaces, step->to, &found));
    bool replacing = step->replaces && step->replaces->kind == PLACE_FILE &&
                     place_matches(step->replaces, &found);
    if (found.type != STORE_NOTHING && !replacing) {
        TRY(check_source(attempt));
        if (step->outcome != STEP_PENDING)
            return NULL;
        TRY(clear_target(attempt->parts, step->to, &found));
    }
    if (replacing)
        return replace(attempt, displaced);
    return hidden || step->from->kind == PLACE_DIRECTORY
               ? store->ops->rename(store, step->from->path, step->to)
               : rename_to_free_name(store, step->from->path, step->to);
}

static struct error *check_target(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    struct store_item found;
    bool readback = step->staged && step->from->hash_checked;
    if (step->from->kind == PLACE_DIRECTORY) {
        step_succeed(step, NULL, NULL);
        return NULL;
    }
    TRY(store_look(attempt->parts->store, step->to, &found));
    TRY(targets_lose_if_taken_along(attempt, &found));
    if (step->outcome != STEP_PENDING)
        return NULL;
    if (!place_matches(step->from, &found))
        return targets_judge(attempt);
    step_succeed_as(step, &found, stamp_tick(attempt->parts->store, &found),
                    readback ? "readback" : "size");
    return NULL;
}

/* Not every server says why a rename has failed, and a parallel step may have made the parent
 * since. */
static struct error *retry_with_parent(const struct attempt *attempt, bool *displaced)
{
    struct step *step = attempt->step;
    struct store_item found = {.type = STORE_DIRECTORY};
    g_autofree char *parent = path_parent(step->to);
    struct attempt again = attempt_again(attempt, step);
    TRY(check_source(&again));
    if (step->outcome != STEP_PENDING)
        return NULL;
    if (*parent)
        TRY(store_look(attempt->parts->store, parent, &found));
    if (found.type != STORE_DIRECTORY)
        TRY(step_modes_make_path(attempt->execution->modes, parent));
    return rename_into_place(&again, displaced);
}

static struct error *move(const struct attempt *attempt, bool *displaced)
{
    struct step *step = attempt->step;
    if (!attempt->first || !step->staged)
        TRY(check_source(attempt));
    if (step->outcome != STEP_PENDING)
        return NULL;
    TRY(reach_check(attempt));
    TRY(step_modes_prepare(attempt->execution->modes, step, attempt->first));
    struct error *error = rename_into_place(attempt, displaced);
    if (error && !error_is(error, ERROR_RETRYABLE)) {
        error_free(error);
        error = retry_with_parent(attempt, displaced);
    }
    if (error || step->outcome != STEP_PENDING)
        return error;
    /* Parking would leave the mirror believing that the rename has not happened. */
    error = error_ignore(check_target(attempt), ERROR_PERMANENT);
    if (!error && step->outcome == STEP_PENDING)
        step_succeed(step, NULL, NULL);
    return error;
}

/* A staged file that the store has stamped itself is proven if its tick ends before it has a real
 * name. Only a fine tick is worth waiting for. */
static bool outlasts_tick(const struct attempt *attempt)
{
    struct store *store = attempt->parts->store;
    const struct step *step = attempt->step;
    struct stamp stamp = stamp_of_text(step->from->stamp);
    if (!step->staged || !attempt->first || !stamp_is_unproven(step->from->stamp) ||
        stamp_is_coarse(&stamp) || store_has(store, STORE_SETS_TIME))
        return false;
    int64_t waited = clock_steady() - attempt->execution->began;
    if (store->clock.tick != FINE_TICK)
        return waited >= LONGEST_TICK;
    if (waited < FINE_TICK)
        clock_sleep(FINE_TICK - waited);
    return true;
}

struct error *move_settle_replaced(const struct attempt *attempt)
{
    struct store *store = attempt->parts->store;
    const struct step *step = attempt->step;
    g_autofree char *slot = targets_slot(attempt);
    struct store_item target = {.type = STORE_FILE};
    if (step->outcome != STEP_DONE)
        TRY(store_look(store, step->to, &target));
    if (target.type == STORE_NOTHING)
        error_free(rename_to_free_name(store, slot, step->to));
    return displaced_settle(attempt->parts, slot, step->replaces);
}

struct error *move_run(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    bool proven = outlasts_tick(attempt), displaced = false;
    struct error *error = move(attempt, &displaced);
    if (proven && step->outcome == STEP_DONE && !step->stamp)
        step->stamp = g_strdup(stamp_of_text(step->from->stamp).text);
    if (error_is(error, ERROR_RETRYABLE) || !step->replaces || step->replaces->kind != PLACE_FILE ||
        (attempt->first && !displaced))
        return error;
    return error_first(move_settle_replaced(attempt), error);
}
