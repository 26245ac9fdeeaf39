/* The executor for stores that copy objects, and have no real directories, times or modes. */
#include "base/scope.h"
#include "publish/steps/object_writer.h"

/* For a step that was planned for a store that renames. The source goes only once the target is
 * checked, and stays if somebody else has changed it. */
static struct error *move_file(const struct attempt *attempt, struct step *step)
{
    struct store *store = attempt->parts->store;
    struct step copy = *step;
    struct attempt copying = attempt_again(attempt, &copy);
    bool intact;
    copy.op = STEP_COPY;
    /* Its stamp is from the other store, and so no condition for the copy. */
    TRY(targets_check_source(&copying, &intact));
    struct error *error = intact ? object_writer_run(&copying) : targets_judge(&copying);
    copy.op = step->op;
    *step = copy;
    if (error || step->outcome != STEP_DONE)
        return error;
    TRY(targets_check_source(&copying, &intact));
    return intact ? error_ignore(store->ops->remove(store, step->from->path), ERROR_ABSENT) : NULL;
}

static struct error *move_listed_file(const struct attempt *attempt, char *from, char *to,
                                      struct store_item *item)
{
    g_autoptr(place_t) source = place_copy(
        &(struct place){from, PLACE_FILE, .size = item->size, .stamp = item->stamp.text});
    struct step step = {.op = STEP_MOVE, .from = source, .to = to};
    struct error *error = move_file(attempt, &step);
    if (!error && step.outcome != STEP_DONE)
        error = error_new(ERROR_RETRYABLE, "%s", step.cause);
    step_reset(&step);
    return error;
}

/* As a rename would, it takes along whatever lies there. */
static struct error *move_directory(const struct attempt *attempt, const char *from, const char *to)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(store_list(attempt->parts->store, from, &entries));
    FOR_EACH(struct store_entry, entry, entries) {
        g_autofree char *source = path_join(from, entry->name),
                        *target = path_join(to, entry->name);
        if (entry->item.type == STORE_DIRECTORY)
            TRY(move_directory(attempt, source, target));
        else if (entry->item.type == STORE_FILE)
            TRY(move_listed_file(attempt, source, target, &entry->item));
    }
    g_autofree char *marker = g_strconcat(from, "/", NULL);
    AUTO_ERROR *refusal = NULL;
    return attempt->parts->store->ops->remove_many(attempt->parts->store, &(const char *){marker},
                                                   1, &refusal);
}

struct error *object_executor_run(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    switch (step->op) {
    case STEP_DELETE:
        return targets_check_delete(attempt);
    case STEP_MOVE:
        if (step->from->kind != PLACE_DIRECTORY)
            return move_file(attempt, step);
        /* Parking would leave the mirror believing that nothing has moved. */
        TRY(error_reclassify(move_directory(attempt, step->from->path, step->to), ERROR_RETRYABLE));
        break;
    case STEP_MKDIR:
    case STEP_RELABEL:
        break;
    default:
        return object_writer_run(attempt);
    }
    step_succeed(step, NULL, NULL);
    return NULL;
}

struct error *object_executor_delete(struct store *store, struct step **all, size_t count)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free), steps = g_ptr_array_new();
    for (size_t i = 0; i < count; i++) {
        const struct place *place = all[i]->from;
        if (all[i]->outcome != STEP_PENDING)
            continue;
        g_ptr_array_add(steps, all[i]);
        g_ptr_array_add(keys,
                        g_strconcat(place->path, place->kind == PLACE_DIRECTORY ? "/" : "", NULL));
    }
    if (keys->len == 0)
        return NULL;
    g_autofree struct error **refusals = g_new0(struct error *, keys->len);
    AUTO_ERROR *failure =
        store->ops->remove_many(store, (const char *const *)keys->pdata, keys->len, refusals);
    for (size_t i = 0; i < keys->len; i++)
        if (error_is(refusals[i], ERROR_RETRYABLE))
            failure = error_first(failure, error_copy(refusals[i]));
    for (size_t i = 0; i < keys->len; i++) {
        AUTO_ERROR *refusal = refusals[i];
        if (error_is(failure, ERROR_RETRYABLE))
            continue;
        if (failure || refusal)
            step_park(steps->pdata[i], error_copy(failure ?: refusal));
        else
            step_succeed(steps->pdata[i], NULL, NULL);
    }
    return error_is(failure, ERROR_RETRYABLE) ? g_steal_pointer(&failure) : NULL;
}
