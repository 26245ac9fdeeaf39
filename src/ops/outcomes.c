#include "ops/outcomes.h"

#include <inttypes.h>

#include "journal/waiting.h"
#include "ops/obstacles.h"

/* Only a promotion says what it is about. Any other is known to all views, but not its causes. */
static bool is_in_view(const struct task *task, const struct operation *operation)
{
    json_auto_t *plan =
        task->views && operation->plan ? json_loads(operation->plan, 0, NULL) : NULL;
    g_autofree char *target = text_in(plan, "target_inside");
    return !operation->plan || views_show(task->views, target);
}

struct error *outcome_find(const struct task *task, int64_t id, const char *key,
                           struct operation *operation)
{
    journal_enter(task->journal);
    bool found = operation_get(task->journal, id, key, operation) && is_in_view(task, operation);
    struct error *error = journal_leave(task->journal, NULL);
    if (!error && !found)
        error = error_new(ERROR_NOT_FOUND,
                          "this mount's state directory knows no operation %" PRId64, id);
    if (error)
        operation_clear(operation);
    return error;
}

struct error *outcome_begin(const struct task *task, struct operation *operation)
{
    journal_enter(task->journal);
    operation_put(task->journal, operation);
    TRY(journal_leave(task->journal, NULL));
    return content_flush(task->content);
}

bool plan_take_fingerprint(json_t *plan, json_t *from)
{
    if (!flag_in(plan, "unhashed") || !from || flag_in(from, "unhashed"))
        return false;
    put_packed(plan, "{sO* sO* sO*}", "items", json_object_get(from, "items"), "gone",
               json_object_get(from, "gone"), "placed_by", json_object_get(from, "placed_by"));
    json_object_del(plan, "expected");
    json_object_del(plan, "unhashed");
    return true;
}

static void store_fingerprint(struct operation *operation, json_t *from)
{
    json_auto_t *plan = from ? json_loads(operation->plan, 0, NULL) : NULL;
    if (!plan_take_fingerprint(plan, from))
        return;
    char *text = json_dumps(plan, JSON_COMPACT);
    g_free(operation->plan);
    operation->plan = g_strdup(text);
    free(text);
}

struct error *outcome_end(const struct task *task, int64_t id, const char *outcome,
                          const char *cause, json_t *plan)
{
    AUTO_OPERATION operation = {0};
    bool is_final = g_str_equal(outcome, OUTCOME_DONE) || g_str_equal(outcome, OUTCOME_LOST);
    journal_enter(task->journal);
    if (operation_get(task->journal, id, NULL, &operation) && !operation_is_lost(&operation) &&
        g_strcmp0(operation.outcome, OUTCOME_DONE) != 0) {
        bool stays = operation_is_published(&operation) && !is_final;
        operation_set_outcome(&operation, stays ? OUTCOME_PUBLISHED : outcome, cause);
        store_fingerprint(&operation, plan);
        operation_put(task->journal, &operation);
    }
    TRY(journal_leave(task->journal, NULL));
    return content_flush(task->content);
}

static const char *state_of(const struct operation *operation, json_t *plan)
{
    if (operation->last_event)
        return "is not on the store yet";
    if (flag_in(plan, "unhashed"))
        return "is not placed yet, and its source is not hashed";
    return json_object_get(plan, "after") ? "is not placed yet, which has to wait for --after"
                                          : "is not placed yet";
}

/* With the journal's lock, as the next two. */
static struct error *describe_delay(const struct task *task, const struct operation *operation,
                                    json_t *plan, const struct error *problem)
{
    g_autofree char *own =
        text_in(plan, "target_inside") ?: operation_some_path(task->journal, operation);
    if (operation_waits(task->journal, operation->id))
        return obstacle_behind_refused(task, own);
    const char *subject = problem ? error_subject(problem) : NULL;
    g_autofree char *text =
        obstacle_describe(task, own, state_of(operation, plan), problem,
                          subject && operation_reaches(task->journal, operation, subject));
    return error_new(ERROR_IN_PROGRESS, "%s", text);
}

/* A mount that another writer has replaced never publishes again. */
static bool settle(const struct task *task, struct operation *operation, const GPtrArray *parked,
                   const struct error *problem)
{
    if (operation_settle(task->journal, operation, parked))
        return true;
    if (!operation->last_event || !error_is(problem, ERROR_CLAIM_REFUSED))
        return false;
    g_autofree char *own = operation_some_path(task->journal, operation);
    g_autofree char *cause =
        obstacle_describe(task, own, "can no longer be published from here", problem, false);
    operation_set_outcome(operation, OUTCOME_LOST, cause);
    operation_put(task->journal, operation);
    return true;
}

/* What keeps the operation's changes from the store, or NULL. */
static struct error *find_obstacle(const struct task *task, struct operation *operation,
                                   json_t *plan, const struct error *problem)
{
    g_autoptr(GPtrArray) parked = parked_list(task->journal, -1);
    bool settled = settle(task, operation, parked, problem);
    if (task->views && !operation->plan && operation->cause) {
        g_free(operation->cause);
        operation->cause = g_strdup("stagefs status has a notice about it");
    }
    if (settled)
        return operation_is_lost(operation)
                   ? error_new(ERROR_LOST, "%s", operation->cause ?: "it will never be done")
                   : NULL;
    const struct parked *own = operation_find_parked(task->journal, operation, parked);
    return own ? obstacle_of_parked(task, own) : describe_delay(task, operation, plan, problem);
}

struct error *outcome_check(const struct task *task, struct operation *operation)
{
    int64_t id = operation->id;
    /* A plan can be large, so it is parsed without the lock. */
    json_auto_t *plan = operation->plan && !operation_is_published(operation)
                            ? json_loads(operation->plan, 0, NULL)
                            : NULL;
    operation_clear(operation);
    AUTO_ERROR *problem = publisher_problem(task->publisher);
    journal_enter(task->journal);
    operation_get(task->journal, id, NULL, operation);
    struct error *obstacle = find_obstacle(task, operation, plan, problem);
    struct error *error = journal_leave(task->journal, NULL);
    if (error)
        operation_clear(operation);
    return error_first(error, obstacle);
}

struct error *outcome_await(const struct task *task, struct operation *operation)
{
    AUTO_ERROR *before = outcome_check(task, operation);
    AUTO_ERROR *end = NULL;
    if (!before || !operation->id || error_is(before, ERROR_LOST))
        return g_steal_pointer(&before);
    error_free(task_await_store(task, &end));
    struct error *after = outcome_check(task, operation);
    return end && error_is(after, ERROR_IN_PROGRESS) ? error_wrap(after, "%s", end->message)
                                                     : after;
}
