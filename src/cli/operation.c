#include "cli/operation.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"

void job_clear(struct job *job)
{
    g_free(job->timeout);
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

struct error *job_call(const struct job *job, const char *path, json_t *given, json_t **reply)
{
    json_auto_t *request = given;
    g_autofree char *inside = NULL;
    AUTO_CHANNEL channel;
    TRY(client_connect(path, &channel, &inside));
    if (json_object_get(request, "path"))
        field_put_text(request, "path", inside);
    if (job->deadline != NEVER)
        json_object_set_new(request, "timeout",
                            json_integer(MAX(job->deadline - clock_steady(), 0)));
    return call_with_progress(&channel, request, reply);
}

struct error *job_await(const struct job *job)
{
    return job->no_wait
               ? NULL
               : job_call(job, job->mount, request_about("operation-await", job->id), NULL);
}

const char *outcome_of(const struct error *error)
{
    switch (exit_status_of(error)) {
    case EXIT_DONE:
        return "done";
    case EXIT_CHECK:
        return error && error->errnum == ESTALE ? "stale" : "conflict";
    case EXIT_LATER:
        return "retryable";
    default:
        return "failed";
    }
}

struct error *job_report(const struct job *job, struct error *error)
{
    bool pending = job->no_wait && job->id && !error;
    if (!job->json) {
        if (pending)
            printf("%" PRId64 "\n", job->id);
        return job->id && error_is(error, ERROR_RETRYABLE)
                   ? error_wrap(error, "operation %" PRId64, job->id)
                   : error;
    }
    g_autofree char *cause = error ? g_utf8_make_valid(error->message, -1) : NULL;
    json_auto_t *report =
        json_pack("{ss ss? so}", "outcome", pending ? "retryable" : outcome_of(error), "cause",
                  pending ? "it was not waited for" : cause, "id",
                  job->id ? json_integer(job->id) : json_null());
    json_object_update(report, job->details);
    print_json(report);
    return error;
}

struct error *parse_id(const char *text, int64_t *id)
{
    if (g_ascii_string_to_signed(text, 10, 1, INT64_MAX, id, NULL))
        return NULL;
    return error_new(ERROR_USAGE, EINVAL, "\"%.40s\" is not an id, which is a number", text);
}

struct error *find_mount(const char *path, char **root, char **inside)
{
    g_autofree char *within = NULL, *above = path_resolve_parent(path);
    AUTO_CHANNEL channel;
    TRY(client_connect(path, &channel, &within));
    for (unsigned depth = path_depth(within); depth > 0; depth--)
        path_pop(above);
    *root = g_steal_pointer(&above);
    if (inside)
        *inside = g_steal_pointer(&within);
    return NULL;
}

/* How an operation has ended, or what it is waiting for. Sets *operation if there is one. */
static struct error *look_up(struct job *job, json_t **operation)
{
    AUTO_ERROR *publishing =
        job_call(job, job->mount, request_about("operation-get", job->id), operation);
    if (!number_in(*operation, "id")) {
        g_clear_pointer(operation, json_decref);
        return g_steal_pointer(&publishing);
    }
    g_autofree char *outcome = shown(*operation, "outcome"), *cause = shown(*operation, "cause");
    if (g_str_equal(outcome, "stale") || g_str_equal(outcome, "conflict"))
        return error_new(ERROR_CONFLICT, *outcome == 's' ? ESTALE : EEXIST, "%s", cause);
    if (g_str_equal(outcome, "done"))
        return NULL;
    if (*cause && (!publishing || !json_object_get(*operation, "applied")))
        return error_new(g_str_equal(outcome, "failed") ? ERROR_PERMANENT : ERROR_RETRYABLE, EIO,
                         "%s", cause);
    if (!publishing && json_object_get(*operation, "plan"))
        return error_new(ERROR_RETRYABLE, EINPROGRESS,
                         "its target has not been checked yet; stagefs wait does that");
    return g_steal_pointer(&publishing);
}

struct error *show_operation(const char *path, const char *id, bool json)
{
    AUTO_JOB job = {.json = json};
    json_auto_t *operation = NULL;
    TRY(parse_id(id, &job.id));
    TRY(job_start(&job, path));
    AUTO_ERROR *state = look_up(&job, &operation);
    if (!operation)
        return g_steal_pointer(&state);
    g_autofree char *cause = text_printable(state ? state->message : "");
    if (json)
        state = job_report(&job, state);
    else
        printf("%s%s%s\n", outcome_of(state), state ? ": " : "", cause);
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
    AUTO_ERROR *state = look_up(&job, &operation);
    if (!operation || !state || state->kind == ERROR_CONFLICT)
        return job_report(&job, g_steal_pointer(&state));
    return job_report(&job, json_object_get(operation, "plan") ? promotion_resume(&job, operation)
                                                               : job_await(&job));
}
