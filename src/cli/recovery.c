/* The commands snapshot, restore, gc and salvage. */
#include <inttypes.h>

#include "base/path.h"
#include "base/text.h"
#include "cli/operation.h"
#include "control/archive.h"
#include "control/unmount.h"
#include "ops/salvage.h"

static char *moment, *number, *to, *history, *expire;
static gboolean any_writer, checkpoint;

static struct error *list_snapshots(const char *source)
{
    AUTO_ARCHIVE archive = {0};
    json_auto_t *query = json_pack("{ss}", "what", "snapshots"), *reply = NULL;
    the_client()->stores.need = NEED_READER;
    TRY(archive_open(the_client(), source, given.store, &archive));
    TRY(archive_ask(&archive, query, &reply));
    FOR_ITEMS(row, json_object_get(reply, "snapshots")) {
        g_autofree char *name = shown(row, "name"), *time = shown(row, "time");
        if (given.json)
            print_json(row);
        else
            printf("%s\t%s\tcommit %" PRId64 "\n", name, time, number_in(row, "commit"));
    }
    return NULL;
}

static struct error *run_snapshot(char **words)
{
    AUTO_JOB job = {0};
    bool create = g_str_equal(words[0], "create");
    if (g_str_equal(words[0], "list") && !words[2])
        return list_snapshots(words[1]);
    if (!words[2] || (!create && !g_str_equal(words[0], "delete")))
        return error_new(ERROR_USAGE, "usage: stagefs snapshot create|list|delete PATH [NAME]");
    json_auto_t *request = json_pack("{ss sb}", "op", "snapshot", "create", create);
    field_put_text(request, "name", words[2]);
    struct error *error =
        (given.volume ? NULL : word_resolve(&words[1], WORD_PLACE)) ?: job_start(&job, words[1]) ?: job_apply(&job, &job.home, json_incref(request));
    return job_report(&job, error ?: job_await(&job));
}

/* A symbolic link at the end of the path is itself what is restored. */
static struct error *restore(struct job *job, const char *path, int64_t event)
{
    AUTO_LOCATION destination = {0};
    TRY(job_locate(job, path, &job->home));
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

static struct error *run_restore(char **words)
{
    AUTO_JOB job = {0};
    int64_t event = 0;
    if (!moment == !number)
        return error_new(ERROR_USAGE,
                         "usage: stagefs restore PATH --at MOMENT, or PATH --event NUMBER");
    if (number && !g_ascii_string_to_signed(number, 10, 1, INT64_MAX, &event, NULL))
        return error_new(ERROR_USAGE,
                         "\"%.64s\" is no event's number: stagefs log --json shows them as seq",
                         number);
    return job_report(&job, word_resolve(&to, WORD_NAME) ?: job_start(&job, NULL) ?: restore(&job, words[0], event));
}

static struct error *run_gc(char **words)
{
    AUTO_JOB job = {0};
    int64_t age = 0, within = NEVER / 2;
    json_auto_t *reply = NULL;
    if (history)
        TRY(error_wrap(text_parse_age(history, &age), "--history %.64s is not valid", history));
    if (expire && !g_str_equal(expire, "all"))
        TRY(error_wrap(text_parse_age(expire, &within), "--expire %.64s is not valid", expire));
    TRY(job_start(&job, words[0]));
    json_t *request =
        json_pack("{ss sb sb sb sb sI sb sI}", "op", "gc", "dry_run", given.dry_run, "any_writer",
                  any_writer, "checkpoint", checkpoint, "prune", history != NULL, "history", age,
                  "expire", expire != NULL, "within", within);
    TRY(job_send(&job, &job.home, request, &reply));
    print_changes(stdout, json_object_get(reply, "changes"));
    return NULL;
}

static struct error *run_salvage(char **words)
{
    AUTO_JOB job = {0};
    struct salvaged count = {0};
    g_autofree char *mountpoint = path_resolve(words[0]);
    if (!is_stagefs_mountpoint(mountpoint))
        return error_new(ERROR_USAGE, "%s is not the mountpoint of a stagefs", words[0]);
    TRY(job_start(&job, mountpoint));
    TRY(salvage(&job, words[1], &count));
    printf("%zu files copied\n", count.copied);
    return count.failed ? error_new(ERROR_PERMANENT, "%zu files could not be copied", count.failed)
                        : NULL;
}

static const GOptionEntry restore_options[] = {
    VALUE_OPTION("at", moment, "The moment to go back to", "SNAPSHOT|COMMIT|TIME"),
    VALUE_OPTION("event", number, "Or the event whose content to bring back, as status says",
                 "NUMBER"),
    VALUE_OPTION("to", to, "Leave PATH, and restore to this new name on the mount", "PATH"),
    JOB_OPTIONS,
    {0}};

static const GOptionEntry gc_options[] = {
    FLAG_OPTION("dry-run", given.dry_run, "Only print what would be freed"),
    VALUE_OPTION("history", history, "Also prune the records that are older than this, for good",
                 "DURATION"),
    VALUE_OPTION("expire", expire, "Also give up kept content that would expire within this time",
                 "DURATION|all"),
    FLAG_OPTION("any-writer", any_writer, "Also sweep what earlier writers have left in staging"),
    FLAG_OPTION("checkpoint", checkpoint,
                "Also write a checkpoint, for a quick mount on a new machine"),
    TIMEOUT_OPTION,
    {0}};

const struct command recovery_commands[] = {
    {"snapshot", "create|list|delete PATH [NAME]", "Keep the present tree under a name", 2, 3,
     run_snapshot,
     "A snapshot is of the whole mount, and appears in .stagefs/snapshots/NAME there.\n",
     .options = OPTIONS(WAITING_OPTIONS), .words = {WORD_PLAIN, WORD_SOURCE}},
    {"restore", "PATH --at MOMENT", "Bring back a file or a tree as it was", 1, 1, run_restore,
     "If any content is no longer kept, nothing is changed.\n", .options = restore_options,
     .words = {WORD_NAME}},
    {"gc", "PATH", "Free what has expired in the attic or was left in staging", 1, 1, run_gc,
     "Without options, a mount does this by itself every six hours.\n", .options = gc_options,
     .words = {WORD_PLACE}},
    {"salvage", "MOUNTPOINT DIRECTORY", "Copy out the files that are not on the store", 2, 2,
     run_salvage,
     .details = "For a mount that another writer has replaced, or whose journal was damaged.\n"
                "No file is overwritten.\n",
     .words = {WORD_MOUNTPOINT}},
    {0}};
