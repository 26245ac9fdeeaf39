/* The commands snapshot and restore. */
#include <inttypes.h>
#include <stdio.h>

#include "base/path.h"
#include "base/text.h"
#include "control/archive.h"
#include "journal/queries.h"
#include "journal/snapshots.h"

struct listing {
    struct journal *journal;
    bool json;
};

static void print_snapshot(void *context, const char *name, int64_t event, int64_t time)
{
    const struct listing *listing = context;
    int64_t commit = commit_of_event(listing->journal, event);
    g_autofree char *when = text_time(time), *harmless = text_printable(name);
    json_auto_t *line = json_pack("{sI ss}", "commit", commit, "time", when);
    put_readable(line, "name", name);
    if (listing->json)
        print_json(line);
    else
        printf("%s\t%s\tcommit %" PRId64 "\n", harmless, when, commit);
}

static struct error *list(const char *source, const char *settings, bool json)
{
    AUTO_ARCHIVE archive = {0};
    TRY(archive_open(source, settings, &archive));
    journal_enter(archive.journal);
    snapshots_visit(archive.journal, print_snapshot, &(struct listing){archive.journal, json});
    return journal_leave(archive.journal, NULL);
}

/* Sends a request that starts an operation, and sees that through. */
static struct error *carry_out(struct job *job, const char *path, json_t *request)
{
    json_auto_t *reply = NULL;
    struct error *error = job_apply(job, path, request, &reply);
    job->details = json_pack("{sO*}", "changes", error ? json_object_get(reply, "changes") : NULL);
    if (!job->json)
        print_changes(stderr, json_object_get(reply, "changes"));
    return error ? error : job_await(job);
}

struct error *run_snapshot(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    g_autofree char *settings = NULL;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {WAITING_OPTIONS(job), STORE_OPTIONS(settings), {0}};
    TRY(command_parse(
        command, words, options,
        "A snapshot is of the whole mount, and appears in .stagefs/snapshots/NAME there.\n", 2, 3,
        &rest));
    bool create = g_str_equal(rest[0], "create");
    if (g_str_equal(rest[0], "list") && !rest[2])
        return list(rest[1], settings, job.json);
    if (!rest[2] || (!create && !g_str_equal(rest[0], "delete")))
        return error_new(ERROR_USAGE, "usage: stagefs snapshot %s", command->arguments);
    g_autofree char *path = path_resolve(rest[1]);
    TRY(job_start(&job, path));
    json_t *request = json_pack("{ss sb}", "op", "snapshot", "create", create);
    field_put_text(request, "name", rest[2]);
    return job_report(&job, carry_out(&job, path, request));
}

static struct error *restore(struct job *job, const char *path, const struct location *from,
                             const char *moment, int64_t event, const char *to)
{
    AUTO_LOCATION destination = {0};
    TRY(job_start(job, from->anchor));
    AUTO_ERROR *error = to ? location_find(to, &destination) : NULL;
    if (error && !error_is(error, ERROR_NOT_MOUNTED))
        return g_steal_pointer(&error);
    if (to && (!destination.inside || !g_str_equal(from->control, destination.control)))
        return error_new(ERROR_USAGE,
                         "--to must be on the same mount: restore there, then copy it out");
    json_t *request = request_at_path("restore");
    g_autofree char *at = moment ? g_strdup(moment) : g_strdup_printf("event %" PRId64, event);
    field_put_text(request, "at", at);
    field_put_number(request, "event", event);
    field_put_text(request, "to", destination.inside);
    return carry_out(job, path, request);
}

struct error *run_restore(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    g_autofree char *moment = NULL, *number = NULL, *to = NULL;
    int64_t event = 0;
    AUTO_LOCATION from = {0};

    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("at", moment, "The moment to go back to", "SNAPSHOT|COMMIT|TIME"),
        VALUE_OPTION("event", number, "Or the event whose content to bring back, as status says",
                     "NUMBER"),
        VALUE_OPTION("to", to, "Leave PATH, and restore to this new name on the mount", "PATH"),
        JOB_OPTIONS(job),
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
    struct error *error = location_find(rest[0], &from);
    return job_report(&job, error ? error : restore(&job, rest[0], &from, moment, event, to));
}
