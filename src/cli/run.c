#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "cli/operation.h"
#include "ops/run.h"

struct error *run_run(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    AUTO_WAITING waiting = {0};
    gboolean relative = FALSE;
    g_auto(GStrv) rest = NULL, own = g_strdupv(words);
    const GOptionEntry options[] = {
        FLAG_OPTION("dry-run", waiting.dry_run, "Print what would change, and commit nothing"),
        FLAG_OPTION("relative", relative,
                    "Use no mount namespace: only relative paths lead to the clone"),
        JOB_OPTIONS(waiting),
        {0}};
    size_t count = 0;
    while (words[count] && !g_str_equal(words[count], "--"))
        count++;
    for (char **word = own + count; *word; word++)
        g_clear_pointer(word, g_free);
    TRY(command_parse(command, own, options,
                      "The command starts in DIR and sees a private copy there.\n", 1, 1, &rest));
    if (!words[count] || !words[count + 1])
        return error_new(ERROR_USAGE, "usage: stagefs run [OPTION...] %s", command->arguments);
    g_autofree char *directory = path_resolve(rest[0]);
    struct run run = {words + count + 1, directory, relative, waiting.dry_run};
    int status = 0;
    struct error *error = job_report(
        &job, &waiting, job_start(&job, &waiting, NULL) ?: run_in_clone(&job, &run, &status));
    if (!status)
        return error;
    log_error(LOG_ERR, error);
    fflush(stdout);
    _exit(status);
}
