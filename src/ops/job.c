#include "ops/job.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/path.h"
#include "journal/operations.h"

struct job job_new(struct access *access, int64_t timeout)
{
    return (struct job){access, timeout, .deadline = deadline_after(timeout)};
}

struct job job_new_step(const struct job *job)
{
    return (struct job){job->access, job->timeout, .deadline = job->deadline, .show = job->show};
}

void job_clear(struct job *job)
{
    location_clear(&job->home);
    g_free(job->remark);
    json_decref(job->changes);
}

void job_reach(const struct job *job, enum job_stage stage)
{
    if (job->reached)
        job->reached(job, stage);
}

int64_t job_end_of_idling(const struct job *job)
{
    return job->idles_until ? job->idles_until : job->deadline;
}

json_t *request_new(const char *op)
{
    return json_pack("{ss}", "op", op);
}

json_t *request_within(const char *op, int64_t timeout)
{
    return timeout == NEVER ? request_new(op) : json_pack("{ss sI}", "op", op, "timeout", timeout);
}

json_t *request_about(const char *op, int64_t id)
{
    return json_pack("{ss sI}", "op", op, "id", id);
}

json_t *request_at(const char *op, const char *inside)
{
    json_t *request = request_new(op);
    field_put_text(request, "path", inside);
    return request;
}

struct error *job_locate(const struct job *job, const char *path, struct location *location)
{
    location_clear(location);
    return job->access->locate(job->access, path, location);
}

struct error *job_locate_any(const struct job *job, const char *path, struct location *location)
{
    return error_ignore(job_locate(job, path, location), ERROR_NOT_MOUNTED);
}

struct error *job_hold(const struct job *job, const struct location *volume, json_t *given,
                       struct hold **hold, json_t **reply)
{
    json_auto_t *request = given, *unwanted = NULL;
    if (job->deadline != NEVER)
        put_packed(request, "{sI}", "timeout", MAX(job->deadline - clock_steady(), 0));
    return job->access->call(job->access, volume, request, hold, reply ? reply : &unwanted);
}

struct error *job_send(const struct job *job, const struct location *volume, json_t *request,
                       json_t **reply)
{
    return job_hold(job, volume, request, NULL, reply);
}

struct error *job_apply(struct job *job, const struct location *volume, json_t *request)
{
    json_auto_t *reply = NULL;
    bool dry_run = flag_in(request, "dry_run");
    struct error *error = job_send(job, volume, request, &reply);
    if (number_in(reply, "id")) {
        job->id = number_in(reply, "id");
        job->applied = true;
        location_copy(&job->home, volume);
    }
    json_decref(job->changes);
    job->changes = error || dry_run ? json_incref(json_object_get(reply, "changes")) : NULL;
    return error;
}

const char *outcome_of(const struct error *error)
{
    if (error_is(error, ERROR_LOST))
        return OUTCOME_LOST;
    if (error_is(error, ERROR_CONFLICT) || error_is(error, ERROR_DAMAGED))
        return error_is(error, ERROR_SOURCE_CHANGED) ? "stale" : "conflict";
    return !error ? "done" : error_is(error, ERROR_RETRYABLE) ? "retryable" : "failed";
}

void job_remark(struct job *job, const char *text)
{
    if (!text)
        return;
    g_free(job->remark);
    job->remark = g_strdup(text);
}

struct error *job_record(const struct job *job, const char *outcome, const char *cause,
                         json_t *plan)
{
    json_t *request = put_packed(request_about("operation-end", job->id), "{sO*}", "plan", plan);
    field_put_text(request, "outcome", outcome);
    field_put_text(request, "cause", cause);
    return job_send(job, &job->home, request, NULL);
}

struct error *job_await(struct job *job)
{
    json_auto_t *operation = NULL;
    if (job->no_wait)
        return NULL;
    TRY(job_send(job, &job->home, request_about("operation-await", job->id), &operation));
    g_autofree char *cause = text_in(operation, "cause");
    job_remark(job, cause);
    return NULL;
}

struct error *temporary_clone_begin(const struct job *job, const struct location *volume,
                                    bool empty, struct hold **hold, int64_t *id)
{
    json_auto_t *clone = NULL;
    json_t *request = request_at("tx-begin", empty ? volume->top_inside : volume->inside);
    field_put_text(request, "for", empty ? volume->inside : NULL);
    TRY(job_hold(job, volume, put_packed(request, "{sb sb}", "temporary", true, "empty", empty),
                 hold, &clone));
    *id = number_in(clone, "id");
    return NULL;
}

struct error *transaction_merge(struct job *job, int64_t id, const char *command, bool dry_run)
{
    json_t *request = request_about("tx-commit", id);
    field_put_flag(request, "dry_run", dry_run);
    field_put_text(request, "command", command);
    struct error *error = job_apply(job, &job->home, request);
    if (dry_run || (error && (job->applied || !error_is(error, ERROR_CONFLICT))))
        return error;
    job->id = id;
    if (!error)
        return job_await(job);
    g_autofree char *clone = location_of_clone(&job->home, id);
    return error_wrap(error, "nothing is committed, and transaction %" PRId64 " is kept in %s", id,
                      clone);
}

struct error *job_judge(const struct job *job, struct error *error)
{
    return job->applied && !error_is(error, ERROR_LOST) ? error_reclassify(error, ERROR_RETRYABLE)
                                                        : error;
}

/* The outcomes of a promotion that has ended before it changed anything. */
static struct error *refusal_of(const char *outcome, const char *cause)
{
    if (g_str_equal(outcome, "stale") || g_str_equal(outcome, "conflict"))
        return error_new(*outcome == 's' ? ERROR_SOURCE_CHANGED : ERROR_CONFLICT, "%s", cause);
    return g_str_equal(outcome, "failed") ? error_new(ERROR_PERMANENT, "%s", cause) : NULL;
}

struct error *job_look_up(struct job *job, json_t **operation)
{
    AUTO_ERROR *publishing =
        job_send(job, &job->home, request_about("operation-get", job->id), operation);
    if (!number_in(*operation, "id")) {
        g_clear_pointer(operation, json_decref);
        return g_steal_pointer(&publishing);
    }
    const char *outcome = word_in(*operation, "outcome");
    job->applied |= flag_in(*operation, "applied") || g_str_equal(outcome, OUTCOME_LOST);
    g_autofree char *cause = text_in(*operation, "cause") ?: g_strdup("");
    if (g_str_equal(outcome, OUTCOME_DONE)) {
        job_remark(job, *cause ? cause : NULL);
        return NULL;
    }
    if (!job->applied)
        TRY(refusal_of(outcome, cause));
    if (publishing && (job->applied || !*cause))
        return job_judge(job, g_steal_pointer(&publishing));
    return error_new(ERROR_IN_PROGRESS, "%s",
                     *cause ? cause : "its target is on the store, and has yet to be checked");
}

struct error *job_find(struct job *job, const char *path, json_t **operation)
{
    g_autofree char *resolved = path_resolve(path);
    struct error *error = job_locate(job, resolved, &job->home) ?: job_look_up(job, operation);
    return error_is(error, ERROR_DAEMON_DEAD) ? error_reclassify(error, ERROR_RETRYABLE) : error;
}
