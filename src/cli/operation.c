#include "cli/operation.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"

struct error *job_start(struct job *job, const char *path)
{
    int64_t timeout;
    TRY(parse_timeout(&timeout));
    *job = job_new(&the_client()->access, timeout);
    job->no_wait = given.no_wait;
    TRY(stores_open_writers(&the_client()->stores));
    g_autofree char *resolved = path ? path_resolve(path) : NULL;
    return path ? job_locate(job, resolved, &job->home) : NULL;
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
    if (given.json || !error_is(error, ERROR_RETRYABLE))
        return error;
    if (job->applied)
        error = error_wrap(error, "applied, but not done");
    return job->id ? error_wrap(error, "operation %" PRId64, job->id) : error;
}

struct error *show_operation(const char *path, const char *id)
{
    AUTO_JOB job = job_new(&the_client()->access, NEVER);
    json_auto_t *operation = NULL;
    TRY(parse_id(id, &job.id));
    AUTO_ERROR *state = job_find(&job, path, &operation);
    if (!operation)
        return g_steal_pointer(&state);
    g_autofree char *cause = text_printable(state ? state->message : job.remark ? job.remark : "");
    if (given.json)
        print_outcome(&job, state);
    else
        printf("%s%s%s%s\n", outcome_of(state), *cause ? ": " : "",
               state && job.applied ? "applied, but not done: " : "", cause);
    return NULL;
}
