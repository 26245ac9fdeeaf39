/* The executor for stores that copy objects, and have no real directories, times or modes. */
#include "base/log.h"
#include "base/scope.h"
#include "publish/multipart.h"
#include "publish/steps/conflict_copies.h"
#include "publish/steps/targets.h"

/* From here on, a new trial of a condition costs much less than a look for each step. */
#define FEWEST_FOR_TRIAL 32

struct trials {
    struct store *store;
    unsigned conditions;
};

static struct error *try_condition(void *context, size_t index)
{
    const struct trials *trials = context;
    unsigned capability = trials->conditions & (1U << index);
    if (capability) /* without an answer, the steps look */
        log_error(LOG_INFO, store_try_again(trials->store, capability));
    return NULL;
}

/* A server can change between two commits without any sign, so an older trial does not count. */
unsigned object_executor_try_conditions(const struct remote *remote, struct step **steps,
                                        size_t count)
{
    size_t copies = 0, puts = 0;
    for (size_t i = 0; i < count; i++) {
        copies += steps[i]->op == STEP_COPY;
        puts += steps[i]->op == STEP_UNPACK;
    }
    unsigned conditions =
        (copies >= FEWEST_FOR_TRIAL ? STORE_COPIES_IF | STORE_COPIES_FROM_IF : 0) |
        (puts >= FEWEST_FOR_TRIAL ? STORE_PUTS_IF : 0);
    error_free(pool_for(remote->workers, conditions ? g_bit_storage(conditions) : 0, try_condition,
                        &(struct trials){remote->store, conditions}));
    return conditions;
}

static bool relies_on(const struct attempt *attempt, enum store_capability condition)
{
    return (attempt->execution->conditions & condition) &&
           store_proved(attempt->parts->store, condition);
}

/* For a check of what has been written. A parked step has changed nothing as far as the mirror
 * knows, so a later commit would take those bytes for an outside writer's. Another attempt at this
 * step knows them. */
static struct error *try_again_if_refused(struct error *error)
{
    return error_is(error, ERROR_PERMANENT) ? error_reclassify(error, ERROR_RETRYABLE) : error;
}

/* Its stamp must be the one that the copy has got, or else it is an outside writer's by now. */
static struct error *check_unlike_copy(const struct attempt *attempt,
                                       const struct store_range *range, const struct stamp *made)
{
    struct store *store = attempt->parts->store;
    struct step *step = attempt->step;
    struct store_item stored;
    TRY(store->ops->stat(store, step->to, &stored));
    if (!g_str_equal(stored.stamp.text, made->text))
        return error_new(ERROR_CONFLICT, "%s has changed since it was copied", step->to);
    if (stored.size != range->size)
        return error_new(ERROR_DAMAGED, "the store's copy has another size than its source");
    struct version version = {0};
    bool was_read = false;
    TRY(version_load(attempt->parts->journal, step->from->version, &version));
    TRY(check_copy(attempt->parts, range, version.sha256.hex, step->to, &was_read));
    step_succeed(step, stored.stamp.text, was_read ? "readback" : "size");
    return NULL;
}

static struct error *copy(const struct attempt *attempt, const struct store_item *expect)
{
    struct store *store = attempt->parts->store;
    struct step *step = attempt->step;
    struct store_range range = {.key = step->from->path, .size = step->from->size};
    struct store_item stored;
    if (step->from->stamp)
        range.stamp = stamp_of_text(step->from->stamp);
    if (!path_is_hidden(range.key) && !relies_on(attempt, STORE_COPIES_FROM_IF)) {
        TRY(store->ops->stat(store, range.key, &stored));
        if (!place_matches(step->from, &stored))
            return error_new(ERROR_CONFLICT, "copy %s: it has changed", range.key);
    }
    TRY(store->ops->copy(store, &range, step->to, expect, &stored));
    if (!g_str_equal(stored.stamp.text, range.stamp.text))
        return try_again_if_refused(check_unlike_copy(attempt, &range, &stored.stamp));
    step_succeed(step, stored.stamp.text, "etag");
    return NULL;
}

static struct error *unpack(const struct attempt *attempt, const struct store_item *expect)
{
    struct store *store = attempt->parts->store;
    struct step *step = attempt->step;
    struct store_item stored;
    AUTO_SOURCE source;
    TRY(version_source_open(attempt->parts, step->from->version, step->mtime, &source));
    TRY(version_source_preload_packed(&source, step->from));
    TRY(store->ops->put(store, step->to, &source.source, expect, &stored));
    step_succeed(step, stored.stamp.text, store_has(store, STORE_CHECKS_HASH) ? "sha256" : "size");
    return NULL;
}

static struct error *finish(const struct attempt *attempt, const struct store_item *expect)
{
    struct store *store = attempt->parts->store;
    struct step *step = attempt->step;
    struct store_item stored;
    TRY(multipart_finish(store, step->from, expect, &stored));
    step_succeed(step, stored.stamp.text, store_has(store, STORE_CHECKS_PARTS) ? "sha256" : "size");
    return NULL;
}

/* A pack may be from a mount that had other options or another connection. */
static struct error *verify(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    struct version version;
    bool wanted = attempt->parts->options->readback ||
                  (step->op == STEP_UNPACK && uploads_lack_proof(attempt->parts));
    if ((!wanted && step->op != STEP_COPY) || g_strcmp0(step->checked, "readback") == 0)
        return NULL;
    TRY(version_load(attempt->parts->journal, step->from->version, &version));
    if (!(wanted || version.strict) || !*version.sha256.hex)
        return NULL;
    g_free(step->checked);
    step->checked = g_strdup("readback");
    return read_back(attempt->parts->store, step->to, version.sha256.hex);
}

static enum store_capability condition_of(const struct step *step)
{
    return step->op == STEP_COPY     ? STORE_COPIES_IF
           : step->op == STEP_UNPACK ? STORE_PUTS_IF
                                     : STORE_FINISHES_IF;
}

/* Decides what to do about whatever is at the target: done, or it may be replaced. */
static struct error *meet_target(const struct attempt *attempt, struct store_item *found)
{
    struct step *step = attempt->step;
    TRY(store_proved(attempt->parts->store, condition_of(step))
            ? targets_look(attempt, step->to, found)
            : store_look(attempt->parts->store, step->to, found));
    TRY(place_recognise(attempt->parts, step->replaces, step->to, found));
    if (found->type == STORE_NOTHING || place_matches(step->replaces, found))
        return NULL;
    TRY(targets_accept_if_ours(attempt, step->to, found));
    if (step->outcome != STEP_PENDING || path_is_hidden(step->to))
        return NULL;
    bool is_kept = false;
    TRY(conflict_copy_exists(attempt->parts, step->to, found, &is_kept));
    return is_kept ? NULL : conflict_keep(attempt->parts, step->to, step->to, found);
}

static struct error *replace_target(const struct attempt *given)
{
    struct attempt attempt = *given;
    struct store *store = attempt.parts->store;
    struct step *step = attempt.step;
    enum store_capability condition = condition_of(step);
    struct store_item target =
        step->replaces ? item_of_place(step->replaces) : (struct store_item){0};
    for (int round = 0;; round++, attempt.retried = true) {
        if (attempt.retried || !relies_on(&attempt, condition))
            TRY(meet_target(&attempt, &target));
        if (step->outcome != STEP_PENDING)
            return NULL;
        /* A condition that was never tried can only help, as long as nothing relies on it. */
        const struct store_item *expect = store_disproved(store, condition) ? NULL : &target;
        AUTO_ERROR *error = (step->op == STEP_COPY     ? copy
                             : step->op == STEP_UNPACK ? unpack
                                                       : finish)(&attempt, expect);
        if (!error)
            return try_again_if_refused(verify(&attempt));
        bool unsupported = error_is(error, ERROR_UNSUPPORTED);
        if ((!error_is(error, ERROR_CONFLICT) && !error_is(error, ERROR_ABSENT) && !unsupported) ||
            round == 3)
            return g_steal_pointer(&error);
        bool has_source =
            !error_is(error, ERROR_SOURCE_CHANGED) &&
            !(step->op == STEP_FINISH && error_is(error, ERROR_ABSENT) && attempt.retried);
        if (step->op == STEP_COPY)
            TRY(targets_check_source(&attempt, &has_source));
        if (!has_source)
            return targets_judge(&attempt);
        /* The store has refused a write although a look says that its condition holds. */
        if (unsupported ? round == 0 : round == 1) {
            store_doubt(store, condition);
            TRY(store_try(store, condition));
        }
    }
}

/* The steps "copy", "unpack" and "finish". */
static struct error *write_object(const struct attempt *attempt)
{
    const struct step *step = attempt->step;
    TRY(replace_target(attempt));
    if (step->outcome == STEP_DONE && !path_is_hidden(step->to))
        log_error(LOG_WARNING, conflict_copy_forget(attempt->parts, step->to));
    return NULL;
}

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
    struct error *error = intact ? write_object(&copying) : targets_judge(&copying);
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

/* A listing may have found names in a moving directory since the cut. The mirror would forget them
 * along with it, so it stays until the next commit has moved those too. */
static struct error *wait_for_newcomers(const struct publish_parts *parts, const struct place *from)
{
    if (from->kind != PLACE_DIRECTORY)
        return NULL;
    journal_enter_briefly(parts->journal);
    g_autoptr(GPtrArray) left = places_in(parts->journal, from->path);
    TRY(journal_leave(parts->journal, NULL));
    FOR_EACH(struct place, place, left)
        if (place->ino >= FIRST_FOUND_ID) {
            parts->progress->followups |= FOLLOWUP_COMMIT;
            return error_new(ERROR_WAITS_FOR_OTHERS, "it waits for /%s to be moved", place->path);
        }
    return NULL;
}

struct error *object_executor_run(const struct attempt *attempt)
{
    struct step *step = attempt->step;
    switch (step->op) {
    case STEP_DELETE:
        return wait_for_newcomers(attempt->parts, step->from) ?: targets_check_delete(attempt);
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
        return write_object(attempt);
    }
    step_succeed(step, NULL, NULL);
    return NULL;
}

/* A directory is only a name in records, unless somebody else has given it a marker. No marker can
 * have a key that the store does not take. */
void object_executor_conclude_deletion(struct step *step, struct error *refusal)
{
    const struct place *place = step->from;
    if (refusal && (place->kind != PLACE_DIRECTORY ||
                    (place->ino >= FIRST_FOUND_ID && error_is(refusal, ERROR_DENIED)))) {
        step_park(step, refusal);
        return;
    }
    error_free(refusal);
    step_succeed(step, NULL, NULL);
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
    /* Some servers refuse the whole request for one key. */
    if (error_is(failure, ERROR_PERMANENT) && keys->len > 1) {
        for (size_t i = 0; i < steps->len; i++)
            TRY(object_executor_delete(store, (struct step **)&steps->pdata[i], 1));
        return NULL;
    }
    for (size_t i = 0; i < keys->len; i++)
        if (error_is(refusals[i], ERROR_RETRYABLE))
            failure = error_first(failure, error_copy(refusals[i]));
    for (size_t i = 0; i < keys->len; i++) {
        AUTO_ERROR *refusal = refusals[i];
        if (!error_is(failure, ERROR_RETRYABLE))
            object_executor_conclude_deletion(steps->pdata[i], error_copy(failure ?: refusal));
    }
    return error_is(failure, ERROR_RETRYABLE) ? g_steal_pointer(&failure) : NULL;
}
