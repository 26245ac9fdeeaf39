/* The commands promote and remove. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/path.h"
#include "cli/operation.h"
#include "control/location.h"
#include "ops/promotion.h"
#include "ops/promotion_plan.h"
#include "ops/removal.h"

#define ASSUME_CLOSED_OPTION(variable)                                                             \
    FLAG_OPTION("assume-closed", variable,                                                         \
                "Delete a source even if the kernel will not say whether it is being written")

static void options_clear(struct promote_options *wanted)
{
    char *strings[] = {wanted->sha256,   wanted->size,  wanted->mtime,
                       wanted->manifest, wanted->after, wanted->replace_sha256};
    for (size_t i = 0; i < G_N_ELEMENTS(strings); i++)
        g_free(strings[i]);
}

static struct error *go_on_alone(struct job *job, json_t *plan)
{
    pid_t child = fork();
    if (child != 0)
        return child < 0 ? error_system(errno, "go on in the background") : NULL;
    int nothing = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    closefrom(STDERR_FILENO + 1);
    setsid();
    job->deadline = NEVER;
    _exit(chdir("/") ? EXIT_FAILED : exit_status_of(promotion_run(job, plan)));
}

struct error *run_promote(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    AUTO_WAITING waiting = {0};
    __attribute__((cleanup(options_clear))) struct promote_options wanted = {0};
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("sha256", wanted.sha256, "The source must have this hash", "HEX"),
        VALUE_OPTION("size", wanted.size, "The source must have this size", "BYTES"),
        VALUE_OPTION("mtime", wanted.mtime, "and this modification time", "TIME"),
        VALUE_OPTION("manifest", wanted.manifest,
                     "The tree must have just the files of this sha256sum output", "FILE"),
        FLAG_OPTION("replace", wanted.replace, "Replace a target that has other content"),
        VALUE_OPTION("replace-sha256", wanted.replace_sha256,
                     "Replace the target only if it has this hash", "HEX"),
        FLAG_OPTION("keep-source", wanted.keep, "Leave the source"),
        ASSUME_CLOSED_OPTION(wanted.assume_closed),
        VALUE_OPTION("after", wanted.after,
                     "First wait until this path has the same content on its store", "PATH"),
        JOB_OPTIONS(waiting),
        {0}};
    /* --replace=HEX is the short way to say --replace-sha256. */
    g_auto(GStrv) spelled = g_strdupv(words);
    for (char **word = spelled; *word; word++) {
        g_autofree char *given = g_str_has_prefix(*word, "--replace=") ? *word : NULL;
        *word = given ? g_strconcat("--replace-sha256", strchr(given, '='), NULL) : *word;
    }
    TRY(command_parse(
        command, spelled, options,
        "TARGET is on a stagefs mount, and SOURCE anywhere. It is safe to run again.\n", 2, 2,
        &rest));
    g_autofree char *source = location_lasting_path(rest[0]),
                    *target = location_lasting_path(rest[1]);
    json_auto_t *plan = NULL;
    struct error *error =
        job_start(&job, &waiting, NULL) ?: promotion_plan(&job, &wanted, source, target, &plan);
    return job_report(&job, &waiting,
                      error ?: (job.no_wait ? go_on_alone : promotion_run)(&job, plan));
}

struct error *run_remove(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    AUTO_WAITING waiting = {0};
    g_autofree char *after = NULL;
    gboolean assume_closed = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("after", after, "The copy, on a stagefs mount", "PATH"),
        ASSUME_CLOSED_OPTION(assume_closed),
        WAITING_OPTIONS(waiting),
        {0}};
    TRY(command_parse(command, words, options, NULL, 1, 1, &rest));
    if (!after)
        return error_new(ERROR_USAGE, "usage: stagefs remove FILE --after PATH");
    g_autofree char *file = path_resolve_parent(rest[0]), *copy = path_resolve_parent(after);
    return job_report(&job, &waiting,
                      job_start(&job, &waiting, NULL)
                          ?: remove_after(&job, file, copy, assume_closed));
}
