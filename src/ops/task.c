#include "ops/task.h"

#include <inttypes.h>

#include "base/text.h"
#include "journal/record.h"
#include "store/logins.h"

#define WAITING_INTERVAL (500 * MILLISECOND)

struct error *observer_check(const struct task_observer *observer)
{
    return observer && observer->check ? observer->check(observer->context) : NULL;
}

struct error *observer_tell(const struct task_observer *observer, const char *key, json_t *value)
{
    json_auto_t *message = json_pack("{so}", key, value);
    return observer ? observer->tell(observer->context, json_incref(message)) : NULL;
}

struct error *task_check(const struct task *task)
{
    TRY(observer_check(task->observer));
    return clock_steady() < task->deadline ? NULL : error_new(ERROR_TIMED_OUT, "the time is up");
}

char *task_describe_backlog(const struct task *task)
{
    struct record_head head;
    journal_enter(task->journal);
    record_head_get(task->journal, 0, &head);
    bool empty = backlog_is_empty(task->journal) &&
                 (head.state == RECORD_DONE || !record_has_changes(task->journal, &head));
    struct backlog backlog = backlog_measure(task->journal);
    AUTO_ERROR *error = journal_leave(task->journal, NULL);
    if (task->read_only || (empty && !error))
        return NULL;
    g_autofree char *size = text_size(backlog.bytes);
    return g_strdup_printf("%" PRId64 " files (%s) and %" PRId64 " other changes%s", backlog.files,
                           size, MAX(backlog.inodes - backlog.files, 0),
                           head.state == RECORD_DONE ? "" : ", and an unfinished commit,");
}

struct error *task_await_store(const struct task *task, struct error **end)
{
    const struct task_observer *observer = task->observer;
    int64_t number = publisher_request(task->publisher);
    for (bool first = true;; first = false) {
        *end = observer ? observer->waiting(observer->context, first) : NULL;
        int64_t until = *end ? 0 : MIN(clock_steady() + WAITING_INTERVAL, task->deadline);
        AUTO_ERROR *answer = publisher_await(task->publisher, number, until);
        if (!error_is(answer, ERROR_IN_PROGRESS) || *end || (*end = task_check(task)))
            return g_steal_pointer(&answer);
    }
}

/* It connects, because a writer that has nothing to publish would not. */
void task_retry_login(const struct task *task, bool insists)
{
    if (logins_urge(task->store->logins, insists ? LOGIN_INSISTS : LOGIN_HURRIES))
        error_free(remote_await_answer(
            task->remote, MIN(task->deadline - clock_steady(), task->store->stall_timeout)));
}

struct error *task_publish(const struct task *task)
{
    AUTO_ERROR *end = NULL;
    TRY(views_censor(task->views, fs_settle(task->fs)));
    AUTO_ERROR *answer = views_censor(task->views, task_await_store(task, &end));
    if (!end)
        return g_steal_pointer(&answer);
    g_autofree char *backlog = answer ? task_describe_backlog(task) : NULL;
    return backlog ? error_wrap(g_steal_pointer(&answer), "%s, and %s are not on the store yet",
                                end->message, backlog)
                   : g_steal_pointer(&end);
}

struct error *task_persist(const struct task *task, struct error *(*attempt)(void *context),
                           void *context)
{
    for (unsigned round = 0;; round++) {
        AUTO_ERROR *error = attempt(context);
        AUTO_ERROR *end = task_check(task);
        if (!error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_LOGIN_REFUSED) || end)
            return logins_give_up(g_steal_pointer(&error));
        int64_t pause = clock_backoff(round);
        clock_sleep(MIN(pause, SECOND));
    }
}

struct error *task_for(const struct task *task, size_t count, struct error *(*run)(void *, size_t),
                       void *context)
{
    struct pool *pool = pool_new(task->store->connections);
    struct error *error = pool_for(pool, count, run, context);
    pool_free(pool);
    return error;
}

struct error *task_announce(const struct task *task, struct operation *operation)
{
    journal_enter(task->journal);
    operation->id = operation->id ? operation->id : journal_new_id(task->journal);
    TRY(journal_leave(task->journal, NULL));
    return observer_tell(task->observer, "announced", json_integer(operation->id));
}

struct error *task_conclude(const struct task *task, const struct operation *operation, int64_t *id)
{
    *id = operation->id;
    return content_flush(task->content);
}
