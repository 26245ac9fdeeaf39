/* The commands snapshot and restore. */
#include <inttypes.h>
#include <stdio.h>

#include "base/path.h"
#include "cli/operation.h"
#include "control/archive.h"

static void print_snapshot(void *json, json_t *row)
{
    g_autofree char *name = shown(row, "name"), *time = shown(row, "time");
    if (*(bool *)json)
        print_json(row);
    else
        printf("%s\t%s\tcommit %" PRId64 "\n", name, time, number_in(row, "commit"));
}

static struct error *list(const char *source, const char *settings, bool json)
{
    AUTO_ARCHIVE archive = {.take_row = print_snapshot, .context = &json};
    json_auto_t *query = json_pack("{ss}", "what", "snapshots");
    TRY(archive_open(the_client(), source, settings, &archive));
    return archive_ask(&archive, query, NULL);
}

struct error *run_snapshot(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    AUTO_WAITING waiting = {0};
    g_autofree char *settings = NULL;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {WAITING_OPTIONS(waiting), STORE_OPTIONS(settings), {0}};
    TRY(command_parse(
        command, words, options,
        "A snapshot is of the whole mount, and appears in .stagefs/snapshots/NAME there.\n", 2, 3,
        &rest));
    bool create = g_str_equal(rest[0], "create");
    if (g_str_equal(rest[0], "list") && !rest[2])
        return list(rest[1], settings, waiting.json);
    if (!rest[2] || (!create && !g_str_equal(rest[0], "delete")))
        return error_new(ERROR_USAGE, "usage: stagefs snapshot %s", command->arguments);
    g_autofree char *path = path_resolve(rest[1]);
    json_auto_t *request = json_pack("{ss sb}", "op", "snapshot", "create", create);
    field_put_text(request, "name", rest[2]);
    return job_report(&job, &waiting, job_start(&job, &waiting, path) ?: job_apply(&job, &job.home, json_incref(request)) ?: job_await(&job));
}

static struct error *restore(struct job *job, const char *moment, int64_t event, const char *to)
{
    AUTO_LOCATION destination = {0};
    if (to)
        TRY(job_locate_any(job, to, &destination));
    if (to && (!destination.inside || !g_str_equal(job->home.daemon, destination.daemon)))
        return error_new(ERROR_USAGE,
                         "--to must be on the same mount: restore there, then copy it out");
    json_t *request = request_at("restore", job->home.inside);
    g_autofree char *at = moment ? g_strdup(moment) : g_strdup_printf("event %" PRId64, event);
    field_put_text(request, "at", at);
    field_put_number(request, "event", event);
    field_put_text(request, "to", destination.inside);
    return job_apply(job, &job->home, request) ?: job_await(job);
}

struct error *run_restore(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    AUTO_WAITING waiting = {0};
    g_autofree char *moment = NULL, *number = NULL, *to = NULL;
    int64_t event = 0;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("at", moment, "The moment to go back to", "SNAPSHOT|COMMIT|TIME"),
        VALUE_OPTION("event", number, "Or the event whose content to bring back, as status says",
                     "NUMBER"),
        VALUE_OPTION("to", to, "Leave PATH, and restore to this new name on the mount", "PATH"),
        JOB_OPTIONS(waiting),
        {0}};
    TRY(command_parse(command, words, options,
                      "If any content is no longer kept, nothing is changed.\n", 1, 1, &rest));
    if (!moment == !number)
        return error_new(ERROR_USAGE, "usage: stagefs restore %s, or PATH --event NUMBER",
                         command->arguments);
    if (number && !g_ascii_string_to_signed(number, 10, 1, INT64_MAX, &event, NULL))
        return error_new(ERROR_USAGE,
                         "\"%.64s\" is no event's number: stagefs log --json shows them as seq",
                         number);
    return job_report(&job, &waiting,
                      job_start(&job, &waiting, rest[0]) ?: restore(&job, moment, event, to));
}
