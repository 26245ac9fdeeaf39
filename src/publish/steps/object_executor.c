/* The executor for stores that copy objects, and have no real directories, times or modes. */
#include "base/path.h"
#include "base/scope.h"
#include "publish/steps/object_writer.h"

struct object_executor {
    struct executor executor;
    struct store *store;
    struct targets *targets;
    struct object_writer *writer;
};

/* For a step that was planned for a store that renames. The source goes only once the target is
 * checked, and stays if somebody else has changed it. */
static struct error *move_file(const struct object_executor *self, struct step *step)
{
    struct store_item source;
    bool matches;
    struct step copy = *step;
    copy.op = STEP_COPY;
    /* Its stamp is from the other store, and so no condition for the copy. */
    TRY(targets_find(self->targets, step->from, &source, &matches));
    struct attempt attempt = {&copy, .retried = true};
    struct error *error = matches ? object_writer_run(self->writer, &attempt)
                                  : targets_judge(self->targets, &attempt);
    copy.op = step->op;
    *step = copy;
    if (error || step->outcome != STEP_DONE)
        return error;
    TRY(targets_find(self->targets, step->from, &source, &matches));
    return matches
               ? error_ignore(self->store->ops->remove(self->store, step->from->path), ERROR_ABSENT)
               : NULL;
}

static struct error *move_listed_file(const struct object_executor *self, char *from, char *to,
                                      struct store_item *item)
{
    struct place place = {.kind = PLACE_FILE, .size = item->size, .stamp = item->stamp.text};
    struct step step = {.op = STEP_MOVE};
    place.path = from;
    step.to = to;
    g_autoptr(place_t) source = step.from = place_copy(&place);
    struct error *error = move_file(self, &step);
    if (!error && step.outcome != STEP_DONE)
        error = error_new(ERROR_RETRYABLE, "%s", step.cause);
    step_reset(&step);
    return error;
}

/* As a rename would, it takes along whatever lies there. */
static struct error *move_directory(const struct object_executor *self, const char *from,
                                    const char *to)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(store_list(self->store, from, &entries));
    FOR_EACH(struct store_entry, entry, entries) {
        g_autofree char *source = path_join(from, entry->name),
                        *target = path_join(to, entry->name);
        if (entry->item.type == STORE_DIRECTORY)
            TRY(move_directory(self, source, target));
        else if (entry->item.type == STORE_FILE)
            TRY(move_listed_file(self, source, target, &entry->item));
    }
    g_autofree char *marker = g_strconcat(from, "/", NULL);
    AUTO_ERROR *refusal = NULL;
    return self->store->ops->remove_many(self->store, &(const char *){marker}, 1, &refusal);
}

static struct error *run(struct executor *executor, const struct attempt *attempt)
{
    const struct object_executor *self = (struct object_executor *)executor;
    struct step *step = attempt->step;
    switch (step->op) {
    case STEP_DELETE:
        return targets_check_delete(self->targets, attempt);
    case STEP_MOVE:
        if (step->from->kind != PLACE_DIRECTORY)
            return move_file(self, step);
        /* Parking would leave the mirror believing that nothing has moved. */
        TRY(error_reclassify(move_directory(self, step->from->path, step->to), ERROR_RETRYABLE));
        break;
    case STEP_MKDIR:
    case STEP_RELABEL:
        break;
    default:
        return object_writer_run(self->writer, attempt);
    }
    step_succeed(step, NULL, NULL);
    return NULL;
}

static struct error *delete_many(struct executor *executor, struct step **steps, size_t count)
{
    struct store *store = ((struct object_executor *)executor)->store;
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < count; i++) {
        const struct place *place = steps[i]->from;
        g_ptr_array_add(keys,
                        g_strconcat(place->path, place->kind == PLACE_DIRECTORY ? "/" : "", NULL));
    }
    g_autofree struct error **refusals = g_new0(struct error *, keys->len);
    AUTO_ERROR *failure =
        store->ops->remove_many(store, (const char *const *)keys->pdata, keys->len, refusals);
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

static struct error *begin_wave(struct executor *executor, struct step **steps, size_t count)
{
    const struct object_executor *self = (struct object_executor *)executor;
    TRY(object_writer_begin_wave(self->writer, steps, count));
    return listing_cache_prepare(targets_listings(self->targets), steps, count);
}

static void free_executor(struct executor *executor)
{
    struct object_executor *self = (struct object_executor *)executor;
    g_free(self->writer);
    targets_free(self->targets);
    g_free(self);
}

struct executor *object_executor_new(struct remote *remote, struct content *content,
                                     struct uploader *uploader, const struct conflicts *conflicts,
                                     const struct publish_options *options)
{
    static const struct executor_ops ops = {begin_wave, run, free_executor,
                                            .delete_many = delete_many};
    struct targets *targets = targets_new(remote, content, conflicts);
    struct object_executor *self =
        NEW(struct object_executor, {&ops}, remote_store(remote), targets,
            object_writer_new(remote, uploader, targets, conflicts, options));
    return &self->executor;
}
