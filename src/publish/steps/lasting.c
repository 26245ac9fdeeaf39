#include "publish/steps/lasting.h"

#include "publish/steps/move.h"

#define LASTING (8 * SECOND)

/* Silence says nothing about a name, and the request may still be under way. */
bool lasting_is_suspected(const struct store *store, const struct error *error, int64_t since)
{
    enum error_code code = error ? error_code_of(error) : ERROR_PERMANENT;
    return (code == ERROR_RETRYABLE || code == ERROR_BUSY || code == ERROR_CONNECTION_LOST) &&
           since && clock_steady() - since >= LASTING && !store->cancelled;
}

/* The sweep takes what a failure leaves. */
struct error *lasting_try_other_name(struct store *store)
{
    g_autofree char *first = store_scratch_key(store, ""), *second = store_scratch_key(store, "");
    bool renames = store_has(store, STORE_DIRECTORIES);
    struct store_item item;
    TRY(store_put_text(store, first, "stagefs", &item));
    struct error *error =
        renames ? store->ops->rename(store, first, second)
                : store->ops->copy(store, &(struct store_range){first, item.stamp, 0, item.size},
                                   second, NULL, &item);
    if (error || !renames)
        error = error_first(error, store->ops->remove(store, first));
    return error ?: store->ops->stat(store, second, &item) ?: store->ops->remove(store, second);
}

static struct error *check_not_moved(const struct attempt *attempt)
{
    const struct step *step = attempt->step;
    struct store_item target;
    bool intact = false;
    AUTO_ERROR *unseen = targets_check_source(attempt, &intact);
    if (unseen) {
        TRY(store_look(attempt->parts->store, step->to, &target));
        intact = target.type == STORE_NOTHING || place_matches(step->replaces, &target);
    }
    return intact ? NULL : error_new(ERROR_RETRYABLE, "it may have been moved");
}

/* A step that only adds or only deletes finds out at its next attempt whether it was done after
 * all. But the mirror must know of a move, and only this commit knows of a file in its trash. */
static struct error *check_untouched(const struct attempt *attempt)
{
    const struct step *step = attempt->step;
    struct store *store = attempt->parts->store;
    struct store_item displaced;
    bool renames = store_has(store, STORE_DIRECTORIES), moves = step->op == STEP_MOVE;
    if (step->op == STEP_RELABEL ||
        (step->op != STEP_MKDIR && step->op != STEP_DELETE && moves != renames))
        return error_new(ERROR_RETRYABLE, "it may be half done");
    if (!renames || step->op == STEP_MKDIR)
        return NULL;
    TRY(moves ? check_not_moved(attempt) : NULL);
    g_autofree char *slot = targets_slot(attempt);
    TRY(store_look(store, slot, &displaced));
    if (displaced.type == STORE_NOTHING)
        return NULL;
    return moves && step->replaces ? move_settle_replaced(attempt)
                                   : error_new(ERROR_RETRYABLE, "it is in the trash");
}

static struct error *try_step(const void *context)
{
    const struct attempt *attempt = context;
    struct store *store = attempt->parts->store;
    struct step *step = attempt->step;
    step_reset(step);
    if (store_has(store, STORE_DIRECTORIES))
        return rename_executor_run(attempt);
    return object_executor_run(attempt) ?: object_executor_delete(store, &step, 1);
}

bool lasting_fails_alone(const struct publish_parts *parts, struct error **error,
                         struct error *(*try_again)(const void *context), const void *context)
{
    for (int turn = 0; lasting_is_suspected(parts->store, *error, parts->progress->failing_since);
         turn++) {
        AUTO_ERROR *doubt = lasting_try_other_name(parts->store);
        if (doubt || turn == FAILURES_IN_TURN)
            return !doubt;
        error_free(*error);
        *error = try_again(context);
    }
    return false;
}

struct error *lasting_refusal(const struct publish_parts *parts, struct error *error)
{
    parts->progress->has_singled_out = true;
    return error_wrap(error_reclassify(error, ERROR_PERMANENT),
                      "the store works, but keeps failing for this name");
}

void lasting_single_out(const struct attempt *attempt, struct error **error)
{
    struct attempt again = attempt_again(attempt, attempt->step);
    if (!lasting_fails_alone(attempt->parts, error, try_step, &again))
        return;
    AUTO_ERROR *doubt = check_untouched(&again);
    if (doubt)
        return;
    *error = lasting_refusal(attempt->parts, *error);
    if (attempt->step->op == STEP_DELETE && store_has(attempt->parts->store, STORE_OBJECTS))
        object_executor_conclude_deletion(attempt->step, g_steal_pointer(error));
}

/* A name that was parked for this is tried with every commit, and must not hold up each anew. */
void lasting_note_run(const struct publish_parts *parts, const struct error *error)
{
    if (!atomic_exchange(&parts->progress->has_singled_out, false) && !error)
        parts->progress->failing_since = 0;
    else if (!parts->progress->failing_since)
        parts->progress->failing_since = clock_steady();
}
