/* The command inbox. */
#include <signal.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/operation.h"
#include "ops/inbox.h"

#define USUAL_STABLE (10 * SECOND)
/* For the request that a signal has found under way. */
#define SECONDS_TO_STOP 3

static char *output, *archive, *failed, *stable;
static gboolean deletes, once, relative;
static struct inbox inbox;

static void report(const char *outcome, const char *path, const char *to)
{
    g_autofree char *from = g_strconcat("/", path, NULL),
                    *target = to ? g_strconcat("/", to, NULL) : NULL;
    json_auto_t *line = json_pack("{ss}", given.json ? "outcome" : "what", outcome),
                *lines = json_pack("[O]", line);
    put_readable(line, "path", from);
    put_readable(line, "to", target);
    if (given.json)
        print_json(line);
    else
        print_changes(stdout, lines);
    fflush(stdout);
}

static struct error *resolve(char **word)
{
    TRY(word_resolve(word, WORD_NAME));
    g_autofree char *typed = *word;
    *word = typed ? path_resolve(typed) : NULL;
    return NULL;
}

/* If the time to stop runs out, the first signal ends the process after all. */
static void note_signal(int number)
{
    if (!inbox.signal) {
        inbox.signal = number;
        alarm(SECONDS_TO_STOP);
    } else if (number == SIGALRM) {
        signal(inbox.signal, SIG_DFL);
        raise(inbox.signal);
    }
}

/* A container's other processes die with its first, so that must see the claim given up. */
static void catch_signals(void)
{
    static const int caught[] = {SIGHUP, SIGINT, SIGTERM, SIGALRM};
    for (size_t i = 0; i < G_N_ELEMENTS(caught); i++)
        if (signal(caught[i], note_signal) == SIG_IGN)
            signal(caught[i], SIG_IGN);
}

/* A service manager takes death by its own signal for a clean stop. */
static struct error *run_inbox(char **words)
{
    AUTO_JOB job = {0};
    if (!output || !archive == !deletes)
        return error_new(ERROR_USAGE,
                         "inbox needs --output DIR, and either --archive DIR or --delete");
    TRY(resolve(&output) ?: resolve(&archive) ?: resolve(&failed));
    g_autofree char *directory = path_resolve(words[0]);
    inbox = (struct inbox){directory,    output, archive,  failed, given.program,
                           USUAL_STABLE, once,   relative, report, 0};
    if (stable)
        TRY(error_wrap(text_parse_duration(stable, &inbox.stable), "--stable %.64s is not valid",
                       stable));
    catch_signals();
    struct error *error = job_start(&job, NULL) ?: inbox_run(&job, &inbox);
    if (!inbox.signal)
        return error;
    alarm(0);
    signal(inbox.signal, SIG_DFL);
    log_error(LOG_NOTICE, error_copy(error));
    stores_leave(&the_client()->stores, true);
    raise(inbox.signal);
    return error;
}

static const GOptionEntry inbox_options[] = {
    VALUE_OPTION("output", output, "The command works here; it is made if it is missing", "DIR"),
    VALUE_OPTION("archive", archive, "Move each file here, together with its result", "DIR"),
    FLAG_OPTION("delete", deletes, "Delete it instead"),
    VALUE_OPTION("failed", failed, "Move a file here if its command fails; else it stays", "DIR"),
    VALUE_OPTION("stable", stable, "How long a file must have stayed as it is (10s)", "DURATION"),
    FLAG_OPTION("once", once, "Take the files that are there, and end"),
    FLAG_OPTION("relative", relative, "Use no mount namespace, as for run"),
    SERVICE_OPTION,
    TIMEOUT_OPTION,
    LINES_OPTION,
    {0}};

const struct command inbox_commands[] = {
    {"inbox", "DIR --output DIR (--archive DIR | --delete) -- COMMAND...",
     "Run a command on each file that arrives, and archive that with its result", 1, 1, run_inbox,
     "The command starts in a private copy of the output directory, with the file's path as\n"
     "its last argument. Its changes there and the file's move are committed together.\n",
     inbox_options, command_parse_with_program, .words = {WORD_PLACE}},
    {0}};
