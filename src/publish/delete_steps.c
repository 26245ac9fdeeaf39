/* Steps that delete. What somebody else has changed or added stays, and the next listing finds it.
 */
#include "publish/run.h"

struct error *step_check_delete(const struct attempt *attempt, bool *needed)
{
    struct step *step = attempt->step;
    const struct place *place = step->from;
    struct store_item found;
    *needed = place->kind == PLACE_DIRECTORY ||
              (place->kind == PLACE_FILE && g_str_has_prefix(place->path, STORE_META "/") &&
               path_depth(place->path) == 3);
    if (place->kind == PLACE_UPLOAD)
        TRY(upload_abort(attempt->run->publisher, place));
    if (place->kind == PLACE_FILE && !*needed) {
        TRY(step_look(attempt, place->path, &found));
        TRY(step_recognise(attempt, step->from, place->path, &found));
        *needed = place_matches(place, &found);
        if (!*needed && found.type == STORE_FILE)
            report_conflict(attempt->run, place->path,
                            "it was deleted or moved here, but changed on the store, so it stays");
    }
    if (!*needed)
        step_succeed(step, NULL, NULL);
    return NULL;
}

struct error *step_delete(const struct attempt *attempt)
{
    struct store *store = attempt->run->store;
    struct place *place = attempt->step->from;
    g_autofree char *slot = displaced_slot(attempt);
    bool needed;
    if (!attempt->first && place->kind == PLACE_FILE)
        TRY(displaced_settle(attempt->run, slot, place));
    TRY(step_check_delete(attempt, &needed));
    if (!needed)
        return NULL;
    struct error *error = place->kind == PLACE_DIRECTORY
                              ? error_ignore(store->ops->rmdir(store, place->path), ERROR_CONFLICT)
                              : displaced_delete(attempt->run, slot, place);
    TRY(error_ignore(error, ERROR_ABSENT));
    step_succeed(attempt->step, NULL, NULL);
    return NULL;
}

struct error *steps_delete_many(const struct run *run, struct step **steps, size_t count)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < count; i++) {
        const struct place *place = steps[i]->from;
        g_ptr_array_add(keys,
                        g_strconcat(place->path, place->kind == PLACE_DIRECTORY ? "/" : "", NULL));
    }
    g_autofree struct error **refusals = g_new0(struct error *, keys->len);
    AUTO_ERROR *failure = run->store->ops->remove_many(run->store, (const char *const *)keys->pdata,
                                                       keys->len, refusals);
    for (size_t i = 0; i < keys->len; i++)
        if (error_is(refusals[i], ERROR_RETRYABLE))
            failure = error_first(failure, error_copy(refusals[i]));
    for (size_t i = 0; i < count && !error_is(failure, ERROR_RETRYABLE); i++) {
        if (failure || refusals[i])
            step_park(steps[i], error_copy(failure ? failure : refusals[i]));
        else
            step_succeed(steps[i], NULL, NULL);
    }
    for (size_t i = 0; i < keys->len; i++)
        error_free(refusals[i]);
    return error_is(failure, ERROR_RETRYABLE) ? g_steal_pointer(&failure) : NULL;
}
