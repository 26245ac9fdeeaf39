/* The command changes. */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/command.h"
#include "control/archive.h"

static char *cursor;
static gboolean follow;

/* The lines of a commit wait here for its end, since their source may fail before that. */
static GString *lines;

/* A signal waits while it would tear a commit, or leave a scratch journal behind. */
static volatile sig_atomic_t is_printing, has_scratch, ending_signal;
static struct store *store;
static bool output_failed;

static void on_signal(int number)
{
    if (!is_printing && !has_scratch)
        raise(number);
    ending_signal = number;
    if (store)
        store->cancelled = true;
}

/* A second signal of a kind ends the process at once. SIGPIPE could come from a store that has
 * gone, so it is raised only when the reader has. */
static void catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART}, old;
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static void end_if_signalled(void)
{
    if (!ending_signal)
        return;
    signal(ending_signal, SIG_DFL);
    raise(ending_signal);
}

static struct error *check_going_on(G_GNUC_UNUSED void *context)
{
    return ending_signal || output_failed
               ? error_new(ERROR_PERMANENT, "the output could not be written")
               : NULL;
}

/* Nothing else tells of a reader that has gone while no commit comes. */
static bool reader_has_gone(void)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    return (follow || output_failed) && poll(&output, 1, 0) > 0;
}

static void print_whole_commit(void)
{
    is_printing = true;
    if (!ending_signal && !output_failed)
        output_failed = fwrite(lines->str, 1, lines->len, stdout) != lines->len || fflush(stdout);
    g_string_truncate(lines, 0);
    if (!ending_signal && reader_has_gone())
        ending_signal = SIGPIPE;
    is_printing = false;
    if (has_scratch || !(ending_signal || output_failed))
        return;
    /* A daemon goes on answering until its caller has gone. */
    end_if_signalled();
    log_error(LOG_ERR, check_going_on(NULL));
    exit(EXIT_FAILURE);
}

static void take_row(json_t *row)
{
    if (flag_in(row, "whole")) {
        print_whole_commit();
    } else if (given.json) {
        g_autofree char *text = json_dumps(row, JSON_COMPACT | JSON_ENSURE_ASCII);
        g_string_append_printf(lines, "%s\n", text);
    } else {
        g_autofree char *change = shown(row, "change"), *sha256 = shown(row, "sha256"),
                        *path = shown(row, "path"),
                        *size = json_is_integer(json_object_get(row, "size"))
                                    ? g_strdup_printf("%" PRId64, number_in(row, "size"))
                                    : g_strdup("-");
        g_string_append_printf(lines, "%" PRId64 " %-7s %10s %-64s %s\n", number_in(row, "commit"),
                               change, size, *sha256 ? sha256 : "-", path);
    }
}

static struct error *ask(const char *source, int64_t after)
{
    AUTO_ARCHIVE archive = {.reads_records_itself = true};
    json_auto_t *query = NULL, *reply = NULL;
    TRY(archive_open(the_client(), source, given.store, &archive));
    TRY(archive_tree_query(&archive, "changes", &query));
    put_packed(query, "{sI sb}", "after", after, "follow", follow);
    archive.observer.check = check_going_on;
    has_scratch = !archive.location.inside;
    store = archive.store;
    catch_signals();
    struct error *error = archive_ask(&archive, query, &reply);
    store = NULL;
    return error;
}

static struct error *run_changes(char **words)
{
    int64_t after;
    if (!cursor || !g_ascii_string_to_signed(cursor, 10, 0, INT64_MAX, &after, NULL))
        return error_new(ERROR_USAGE, "give --after with the number of the last commit that you "
                                      "have seen, or with 0 for all");
    g_autoptr(GString) buffer = lines = g_string_new(NULL);
    the_client()->take_row = take_row;
    struct error *error = ask(words[0], after);
    has_scratch = false;
    end_if_signalled();
    return error ?: check_going_on(NULL);
}

const struct command feed_commands[] = {
    {"changes", "SOURCE", "List the files that finished commits have changed", 1, 1, run_changes,
     SOURCE_HELP "A line has the commit, added, changed or removed, the size, the SHA-256 and the "
                 "path.\nKeep the highest commit for the next call.\n",
     .options = OPTIONS(
         VALUE_OPTION("after", cursor, "The last commit that you have seen, or 0", "COMMIT"),
         FLAG_OPTION("follow", follow, "Go on printing new commits"), LINES_OPTION),
     .words = {WORD_SOURCE}, NEED_READER},
    {0}};
