#include "cli/operation.h"

struct error *run_gc(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    gboolean dry_run = FALSE;
    g_auto(GStrv) rest = NULL;
    json_auto_t *reply = NULL;
    const GOptionEntry options[] = {
        FLAG_OPTION("dry-run", dry_run, "Only print what would be freed"),
        TIMEOUT_OPTION(job.timeout),
        {0}};
    TRY(command_parse(command, words, options,
                      "A mount also does this by itself, every six hours.\n", 1, 1, &rest));
    TRY(job_start(&job, rest[0]));
    TRY(job_call(&job, rest[0], json_pack("{ss sb}", "op", "gc", "dry_run", dry_run), &reply));
    print_changes(stdout, json_object_get(reply, "changes"));
    return NULL;
}
