#include "base/path.h"
#include "base/text.h"
#include "cli/operation.h"

struct error *run_gc(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    AUTO_WAITING waiting = {0};
    gboolean dry_run = FALSE, any_writer = FALSE, checkpoint = FALSE;
    g_autofree char *history = NULL;
    int64_t age = 0;
    g_auto(GStrv) rest = NULL;
    json_auto_t *reply = NULL;
    const GOptionEntry options[] = {
        FLAG_OPTION("dry-run", dry_run, "Only print what would be freed"),
        VALUE_OPTION("history", history,
                     "Also prune the records that are older than this, for good", "DURATION"),
        FLAG_OPTION("any-writer", any_writer,
                    "Also sweep what earlier writers have left in staging"),
        FLAG_OPTION("checkpoint", checkpoint,
                    "Also write a checkpoint, for a quick mount on a new machine"),
        TIMEOUT_OPTION(waiting.timeout),
        {0}};
    TRY(command_parse(command, words, options,
                      "Without options, a mount does this by itself every six hours.\n", 1, 1,
                      &rest));
    if (history)
        TRY(error_wrap(text_parse_age(history, &age), "--history %.64s is not valid", history));
    g_autofree char *path = path_resolve(rest[0]);
    TRY(job_start(&job, &waiting, path));
    json_t *request = json_pack("{ss sb sb sb}", "op", "gc", "dry_run", dry_run, "any_writer",
                                any_writer, "checkpoint", checkpoint);
    if (history)
        json_object_set_new(request, "history", json_integer(age));
    TRY(job_send(&job, &job.home, request, &reply));
    print_changes(stdout, json_object_get(reply, "changes"));
    return NULL;
}
