#include "ops/outcomes.h"

#include <inttypes.h>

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

struct error *outcome_end(const struct task *task, int64_t id, const char *outcome,
                          const char *cause)
{
    AUTO_OPERATION operation = {0};
    journal_enter(task->journal);
    if (operation_get(task->journal, id, NULL, &operation) && !operation_is_lost(&operation) &&
        g_strcmp0(operation.outcome, OUTCOME_DONE) != 0) {
        bool stays = operation_is_published(&operation) && !g_str_equal(outcome, OUTCOME_DONE);
        operation_set_outcome(&operation, stays ? OUTCOME_PUBLISHED : outcome, cause);
        operation_put(task->journal, &operation);
    }
    TRY(journal_leave(task->journal, NULL));
    return content_flush(task->content);
}

/* With the journal's lock. What keeps the operation's changes from the store, or NULL. */
static struct error *find_obstacle(const struct task *task, struct operation *operation,
                                   const char *problem)
{
    g_autoptr(GPtrArray) parked = parked_list(task->journal, -1);
    bool settled = operation_settle(task->journal, operation, parked);
    if (task->views && !operation->plan && operation->cause) {
        g_free(operation->cause);
        operation->cause = g_strdup("stagefs status has a notice about it");
    }
    if (settled)
        return operation_is_lost(operation)
                   ? error_new(ERROR_LOST, "a part of it is lost, so it will never be done: %s",
                               operation->cause)
                   : NULL;
    const struct parked *own = operation_find_parked(task->journal, operation, parked);
    if (own)
        return views_censor(
            views_show(task->views, own->path) ? NULL : task->views,
            error_new(ERROR_PERMANENT, "the store refused /%s: %s", own->path, own->cause));
    return error_new(ERROR_IN_PROGRESS, "%s",
                     problem && !task->views ? problem
                     : operation->last_event ? "it is still being published"
                                             : "it has not been applied yet");
}

struct error *outcome_check(const struct task *task, struct operation *operation)
{
    int64_t id = operation->id;
    operation_clear(operation);
    g_autofree char *problem = publisher_status(task->publisher).problem;
    journal_enter(task->journal);
    operation_get(task->journal, id, NULL, operation);
    struct error *obstacle = find_obstacle(task, operation, problem);
    struct error *error = journal_leave(task->journal, NULL);
    if (error)
        operation_clear(operation);
    return error_first(error, obstacle);
}

struct error *outcome_await(const struct task *task, struct operation *operation)
{
    AUTO_ERROR *before = outcome_check(task, operation);
    if (!before || !operation->id || error_is(before, ERROR_LOST))
        return g_steal_pointer(&before);
    AUTO_ERROR *error = task_publish(task);
    struct error *after = outcome_check(task, operation);
    return error_is(after, ERROR_IN_PROGRESS) && error ? error_first(g_steal_pointer(&error), after)
                                                       : after;
}
