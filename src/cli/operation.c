#include "cli/operation.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/progress.h"
#include "cli/worker.h"
#include "control/location.h"
#include "ops/promotion.h"

struct error *job_start(struct job *job, const char *path)
{
    int64_t timeout;
    TRY(parse_timeout(&timeout));
    *job = job_new(&the_client()->access, timeout);
    job->no_wait = given.no_wait;
    job->show = progress_is_shown() ? progress_show : NULL;
    TRY(stores_reach(&the_client()->stores));
    g_autofree char *resolved = path ? path_resolve(path) : NULL;
    return path ? job_locate(job, resolved, &job->home) : NULL;
}

/* Only the kernel knows where ".." leads. */
char *job_path(const struct job *job, const char *typed)
{
    if (g_str_has_prefix(typed, VOLUME_PREFIX))
        return g_strdup(typed);
    return job->blind && !strstr(typed, "..") ? g_canonicalize_filename(typed, NULL)
                                              : location_lasting_path(typed);
}

static struct error *resume(struct job *job, void *operation)
{
    return promotion_resume(job, operation);
}

struct error *job_resume(struct job *job, json_t *operation)
{
    AUTO_ERROR *refusal =
        operation_is_promotion(operation) ? promotion_check_heir(job, operation) : NULL;
    return operation_is_promotion(operation) && !refusal ? worker_run(job, resume, operation)
                                                         : promotion_resume(job, operation);
}

static const char *words_for_applied(const struct job *job, const struct error *error)
{
    return error_is(error, ERROR_LOST) ? "applied, but it will never be done"
           : error && job->applied     ? "applied, but not done"
                                       : NULL;
}

static void print_outcome(const struct job *job, const struct error *error)
{
    bool pending = job->no_wait && job->id && !error;
    const char *said = pending ? "it was not waited for" : error ? error->message : job->remark;
    g_autofree char *cause = said ? g_utf8_make_valid(said, -1) : NULL;
    json_auto_t *report = json_pack(
        "{ss ss? so sb}", "outcome", pending ? "retryable" : outcome_of(error), "cause", cause,
        "id", job->id ? json_integer(job->id) : json_null(), "applied", job->applied);
    if (job->changes)
        json_object_set(report, "changes", job->changes);
    print_json(report);
}

struct error *job_report(const struct job *job, struct error *error)
{
    error = job_judge(job, error);
    if (!given.json)
        print_changes(given.dry_run ? stdout : stderr, job->changes);
    if (given.json)
        print_outcome(job, error);
    else if (!error && job->no_wait && job->id)
        printf("%" PRId64 "\n", job->id);
    else if (!error && job->remark)
        log_say(LOG_NOTICE, "done, but %s", job->remark);
    if (!error && job->id && (fflush(stdout) || ferror(stdout)))
        return error_new(ERROR_RETRYABLE,
                         "the outcome of operation %" PRId64 " could not be written", job->id);
    const char *applied = words_for_applied(job, error);
    if (given.json || !(applied || error_is(error, ERROR_RETRYABLE)))
        return error;
    if (applied)
        error = error_wrap(error, "%s", applied);
    return job->id ? error_wrap(error, "operation %" PRId64, job->id) : error;
}

/* A file that is parked has its own times for another try, and asking must not add to them. */
static void take_up(const struct job *job, json_t *operation, struct error *state)
{
    if (!error_is(state, ERROR_RETRYABLE) || error_code_of(state) == ERROR_PERMANENT ||
        !operation_is_promotion(operation) || promotion_is_at_work(job, job->id))
        return;
    AUTO_ERROR *refusal =
        promotion_check_heir(job, operation) ?: worker_leave(job, resume, operation);
    if (refusal)
        error_reword(state, "%s; %s", state->message, refusal->message);
}

struct error *show_operation(const char *path, const char *id)
{
    AUTO_JOB job = job_new(&the_client()->access, NEVER);
    json_auto_t *operation = NULL;
    TRY(parse_id(id, &job.id) ?: stores_reach(&the_client()->stores));
    AUTO_ERROR *state = job_find(&job, path, &operation);
    if (!operation)
        return g_steal_pointer(&state);
    take_up(&job, operation, state);
    if (given.json) {
        print_outcome(&job, state);
        return NULL;
    }
    const char *applied = words_for_applied(&job, state);
    if (applied)
        error_wrap(state, "%s", applied);
    g_autofree char *cause = text_printable(state ? state->message : job.remark ? job.remark : "");
    printf("%s%s%s\n", outcome_of(state), *cause ? ": " : "", cause);
    return NULL;
}
