#include "cli/operation.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "journal/operations.h"
#include "ops/inventory.h"

void job_clear(struct job *job)
{
    g_free(job->timeout);
    g_free(job->control);
    g_free(job->remark);
    json_decref(job->details);
}

struct error *job_start(struct job *job, const char *mount)
{
    json_auto_t *parsed = json_object();
    TRY(request_set_timeout(parsed, job->timeout));
    job->mount = mount;
    job->deadline = job->timeout ? clock_steady() + number_in(parsed, "timeout") : NEVER;
    return NULL;
}

json_t *request_about(const char *op, int64_t id)
{
    return json_pack("{ss sI}", "op", op, "id", id);
}

json_t *request_at_path(const char *op)
{
    mode_t mask = umask(0);
    umask(mask);
    return json_pack("{ss ss si}", "op", op, "path", "", "umask", mask);
}

struct error *job_hold(const struct job *job, const char *control, json_t *given,
                       struct channel *holder, json_t **reply)
{
    json_auto_t *request = given;
    TRY(channel_connect(control, holder));
    if (job->deadline != NEVER)
        json_object_set_new(request, "timeout",
                            json_integer(MAX(job->deadline - clock_steady(), 0)));
    return call_with_progress(holder, request, reply);
}

struct error *job_send(const struct job *job, const char *control, json_t *request, json_t **reply)
{
    AUTO_CHANNEL channel = {.fd = -1};
    return job_hold(job, control, request, &channel, reply);
}

static struct error *address(const char *path, json_t *request, struct location *location)
{
    TRY(location_find(path, location));
    if (json_object_get(request, "path"))
        field_put_text(request, "path", location->inside);
    return NULL;
}

struct error *job_call(const struct job *job, const char *path, json_t *given, json_t **reply)
{
    json_auto_t *request = given;
    AUTO_LOCATION location = {0};
    TRY(address(path, request, &location));
    return job_send(job, location.control, json_incref(request), reply);
}

/* The journal of a daemon that has died tells whether it made the change. If that cannot be read,
 * nobody may be told that nothing has changed. */
static bool may_be_applied(json_t *announcement)
{
    g_autofree char *state = text_in(announcement, "state");
    struct journal *journal = NULL;
    AUTO_OPERATION operation = {0};
    AUTO_ERROR *error = journal_open_to_read(state, &journal);
    if (!error) {
        journal_enter(journal);
        operation_get(journal, number_in(announcement, "announced"), NULL, &operation);
        error = journal_leave(journal, NULL);
    }
    journal_close(journal);
    return error || operation.last_event;
}

struct error *job_apply_on(struct job *job, const char *control, json_t *request, json_t **reply)
{
    json_auto_t *answer = NULL;
    struct error *error = job_send(job, control, request, &answer);
    int64_t id = number_in(answer, "id");
    if (number_in(answer, "announced") && may_be_applied(answer))
        id = number_in(answer, "announced");
    if (id) {
        job->id = id;
        job->applied = true;
        g_free(job->control);
        job->control = g_strdup(control);
    }
    if (reply)
        *reply = g_steal_pointer(&answer);
    return error;
}

struct error *job_apply(struct job *job, const char *path, json_t *given, json_t **reply)
{
    json_auto_t *request = given;
    AUTO_LOCATION location = {0};
    TRY(address(path, request, &location));
    return job_apply_on(job, location.control, json_incref(request), reply);
}

void job_remark(struct job *job, const char *text)
{
    if (!text)
        return;
    g_free(job->remark);
    job->remark = g_strdup(text);
}

struct error *job_await(struct job *job)
{
    json_auto_t *operation = NULL;
    if (job->no_wait)
        return NULL;
    TRY(job_send(job, job->control, request_about("operation-await", job->id), &operation));
    g_autofree char *cause = text_in(operation, "cause");
    job_remark(job, cause);
    return NULL;
}

const char *outcome_of(const struct error *error)
{
    switch (exit_status_of(error)) {
    case EXIT_DONE:
        return "done";
    case EXIT_CHECK:
        return error_is(error, ERROR_SOURCE_CHANGED) ? "stale" : "conflict";
    case EXIT_LATER:
        return "retryable";
    default:
        return "failed";
    }
}

struct error *job_judge(const struct job *job, struct error *error)
{
    if (error && job->applied)
        error_reclassify(error, ERROR_RETRYABLE);
    return error;
}

static void print_outcome(const struct job *job, const struct error *error)
{
    bool pending = job->no_wait && job->id && !error;
    const char *said = pending ? "it was not waited for" : error ? error->message : job->remark;
    g_autofree char *cause = said ? g_utf8_make_valid(said, -1) : NULL;
    json_auto_t *report = json_pack(
        "{ss ss? so sb}", "outcome", pending ? "retryable" : outcome_of(error), "cause", cause,
        "id", job->id ? json_integer(job->id) : json_null(), "applied", job->applied);
    json_object_update(report, job->details);
    print_json(report);
}

struct error *job_report(const struct job *job, struct error *error)
{
    error = job_judge(job, error);
    if (job->json)
        print_outcome(job, error);
    else if (!error && job->no_wait && job->id)
        printf("%" PRId64 "\n", job->id);
    else if (!error && job->remark)
        log_say(LOG_NOTICE, "done, but %s", job->remark);
    if (!error && job->id && (fflush(stdout) || ferror(stdout)))
        return error_new(ERROR_RETRYABLE,
                         "the outcome of operation %" PRId64 " could not be written", job->id);
    if (job->json || !error_is(error, ERROR_RETRYABLE))
        return error;
    if (job->applied)
        error = error_wrap(error, "applied, but not done");
    return job->id ? error_wrap(error, "operation %" PRId64, job->id) : error;
}

struct error *parse_id(const char *text, int64_t *id)
{
    if (g_ascii_string_to_signed(text, 10, 1, INT64_MAX, id, NULL))
        return NULL;
    return error_new(ERROR_USAGE, "\"%.40s\" is not an id, which is a number", text);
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
        job_send(job, job->control, request_about("operation-get", job->id), operation);
    if (!number_in(*operation, "id")) {
        g_clear_pointer(operation, json_decref);
        return g_steal_pointer(&publishing);
    }
    job->applied |= json_is_true(json_object_get(*operation, "applied"));
    g_autofree char *outcome = shown(*operation, "outcome"), *cause = shown(*operation, "cause");
    if (g_str_equal(outcome, OUTCOME_DONE)) {
        job_remark(job, *cause ? cause : NULL);
        return NULL;
    }
    if (!job->applied)
        TRY(refusal_of(outcome, cause));
    if (publishing && (job->applied || !*cause))
        return job_judge(job, g_steal_pointer(&publishing));
    return error_new(ERROR_IN_PROGRESS, "%s",
                     *cause ? cause
                            : "its target has not been checked yet; stagefs wait does that");
}

/* Without an answer about the operation there is no outcome to tell, and least of all "failed". */
static struct error *find_operation(struct job *job, const char *path, json_t **operation)
{
    AUTO_LOCATION location = {0};
    g_autofree char *resolved = path_resolve(path);
    struct error *error = location_find(resolved, &location);
    job->control = g_strdup(location.control);
    error = error ? error : job_look_up(job, operation);
    if (!*operation && (error_is(error, ERROR_DAEMON_DEAD) || error_is(error, ERROR_NO_LISTENER)))
        error_reclassify(error, ERROR_RETRYABLE);
    return error;
}

struct error *show_operation(const char *path, const char *id, bool json)
{
    AUTO_JOB job = {.json = json};
    json_auto_t *operation = NULL;
    TRY(parse_id(id, &job.id));
    TRY(job_start(&job, path));
    AUTO_ERROR *state = find_operation(&job, path, &operation);
    if (!operation)
        return g_steal_pointer(&state);
    g_autofree char *cause = text_printable(state ? state->message : job.remark ? job.remark : "");
    if (json)
        print_outcome(&job, state);
    else
        printf("%s%s%s%s\n", outcome_of(state), *cause ? ": " : "",
               state && job.applied ? "applied, but not done: " : "", cause);
    return NULL;
}

struct error *run_wait(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    g_auto(GStrv) rest = NULL;
    json_auto_t *operation = NULL;
    const GOptionEntry options[] = {WAITING_OPTIONS(job), {0}};
    TRY(command_parse(command, words, options,
                      "An operation that was interrupted goes on from where it was.\n", 2, 2,
                      &rest));
    TRY(parse_id(rest[1], &job.id));
    TRY(job_start(&job, rest[0]));
    AUTO_ERROR *state = find_operation(&job, rest[0], &operation);
    if (!operation)
        return g_steal_pointer(&state);
    if (!error_is(state, ERROR_RETRYABLE))
        return job_report(&job, g_steal_pointer(&state));
    return job_report(&job, json_object_get(operation, "plan") ? promotion_resume(&job, operation)
                                                               : job_await(&job));
}
