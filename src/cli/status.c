/* The commands sync, status and set. */
#include <inttypes.h>
#include <unistd.h>

#include "base/path.h"
#include "base/pool.h"
#include "base/text.h"
#include "cli/operation.h"
#include "metrics/metrics.h"
#include "metrics/verdict.h"
#include "volume/config.h"

static char *warning, *critical;
static gboolean prometheus, check, quiet;

static void print_parked(FILE *stream, json_t *parked)
{
    FOR_ITEMS(item, parked) {
        g_autofree char *path = shown(item, "path"), *cause = shown(item, "cause"),
                        *remedy = shown(item, "remedy");
        fprintf(stream, "%-11s%s: %s\n%-11sto do: %s\n", "parked", path, cause, "", remedy);
    }
}

static struct error *run_sync(char **words)
{
    json_auto_t *reply = NULL;
    int64_t time;
    TRY(parse_timeout(&time));
    struct error *error = client_call(the_client(), words[0], request_within("sync", time), &reply);
    print_notices(stderr, json_object_get(reply, "conflicts"));
    print_parked(stderr, json_object_get(json_object_get(reply, "status"), "parked"));
    return error;
}

static void print_line(json_t *status, const char *key)
{
    g_autofree char *text = shown(status, key);
    if (*text)
        printf("%-11s%s\n", key, text);
}

static void print_backlog(json_t *status)
{
    json_t *backlog = json_object_get(status, "backlog");
    int64_t commit = number_in(status, "commit"), files = number_in(backlog, "files");
    g_autofree char *size = text_size(number_in(backlog, "bytes")),
                    *since = shown(backlog, "since");
    if (flag_in(status, "published")) {
        printf("%-11severything, as of commit %" PRId64 "\n", "on store", commit);
        return;
    }
    g_autofree char *age = text_duration(number_in(backlog, "age") * SECOND);
    g_autofree char *when = *since ? g_strdup_printf(" since %s (%s)", since, age) : g_strdup("");
    printf("%-11sNOT everything%s: %" PRId64 " files (%s), %" PRId64 " other changes, %" PRId64
           " steps to go, %" PRId64 " parked\n",
           "on store", when, files, size, MAX(number_in(backlog, "inodes") - files, 0),
           number_in(backlog, "steps"), number_in(backlog, "parked"));
}

static void print_cause(json_t *status)
{
    g_autofree char *problem = shown(status, "problem"), *since = shown(status, "problem_since");
    g_autofree char *cause = backlog_cause(status);
    if (*problem)
        printf("%-11s%s%s%s%s\n", "problem", *since ? "since " : "", since, *since ? ": " : "",
               problem);
    else if (cause)
        printf("%-11s%s\n", "why", cause);
}

static void print_costs(json_t *status)
{
    json_t *cache = json_object_get(status, "cache"), *count;
    g_autofree char *used = text_size(number_in(cache, "used")),
                    *limit = text_size(number_in(cache, "limit"));
    g_autofree char *attic = text_size(number_in(status, "attic_bytes"));
    if (number_in(status, "attic_bytes") > 0)
        printf("%-11s%s\n", "attic", attic);
    int64_t bwlimit = number_in(json_object_get(status, "settings"), "bwlimit");
    g_autofree char *rate = text_size(bwlimit);
    if (bwlimit > 0)
        printf("%-11s%s/s\n", "bwlimit", rate);
    printf("%-11s%s of %s\n%-10s", "cache", used, limit, "requests");
    const char *kind;
    json_object_foreach(json_object_get(status, "requests"), kind, count)
        printf(" %s %" JSON_INTEGER_FORMAT, kind, json_integer_value(count));
    putchar('\n');
}

static void print_status(json_t *status)
{
    print_backlog(status);
    if (number_in(status, "writing") > 0)
        printf("%-11s%" PRId64
               " open files, whose new bytes count once they are closed or fsynced\n",
               "writing", number_in(status, "writing"));
    print_cause(status);
    print_line(status, "store");
    print_line(status, "role");
    print_line(status, "state");
    print_costs(status);
    print_parked(stdout, json_object_get(status, "parked"));
    print_notices(stdout, json_object_get(status, "notices"));
}

static struct error *show_status(const char *path)
{
    json_auto_t *reply = NULL;
    TRY(client_call(the_client(), path, request_new("status"), &reply));
    json_t *status = json_object_get(reply, "status");
    g_autofree char *mountpoint = text_in(status, "mountpoint") ?: path_resolve(path);
    g_autofree char *metrics = prometheus ? metrics_text(mountpoint, status) : NULL;
    if (metrics)
        fputs(metrics, stdout);
    else
        (given.json ? print_json : print_status)(status);
    return NULL;
}

/* The first thread to come here decides. */
static _Noreturn void conclude(enum verdict verdict, const char *words, const char *figures)
{
    static const char *const names[] = {"OK", "WARNING", "CRITICAL", "UNKNOWN"};
    /* Nagios takes all that follows a bar for figures. */
    g_autofree char *line = g_strdelimit(text_printable(words), "|", '!');
    flockfile(stdout);
    printf("STAGEFS %s - %s%s%s\n", names[verdict], line, *figures ? " | " : "", figures);
    fflush(stdout);
    _exit(verdict);
}

/* A thread, since only the end of the process gets another one out of a FUSE call. */
static void *watch_the_time(void *timeout)
{
    clock_sleep(*(int64_t *)timeout);
    conclude(VERDICT_CRITICAL, "the daemon does not answer", "");
}

static int64_t read_limit(const char *option, const char *text, int64_t time)
{
    struct error *error = text ? text_parse_duration(text, &time) : NULL;
    if (error)
        conclude(VERDICT_UNKNOWN, error_wrap(error, "%s %.64s is not valid", option, text)->message,
                 "");
    return time;
}

static _Noreturn void check_and_exit(const char *path)
{
    struct limits limits = {read_limit("--warning", warning, 900 * SECOND),
                            read_limit("--critical", critical, 7200 * SECOND)};
    int64_t timeout = read_limit("--timeout", given.timeout, 20 * SECOND);
    thread_start(watch_the_time, &timeout);
    json_t *reply = NULL;
    struct error *error = client_call(the_client(), path, request_new("status"), &reply);
    if (error_is(error, ERROR_DENIED) || error_is(error, ERROR_NOT_PERMITTED))
        conclude(
            VERDICT_UNKNOWN,
            error_wrap(error, "check as the mount's owner, or mount with allow_other")->message,
            "");
    if (error)
        conclude(VERDICT_CRITICAL, error->message, "");
    json_t *status = json_object_get(reply, "status");
    enum verdict verdict = verdict_of(status, &limits);
    if (verdict == VERDICT_OK && quiet)
        _exit(verdict);
    conclude(verdict, verdict_words(path, status), verdict_figures(status, &limits));
}

/* A monitor would take the usual status for wrong usage, 2, for a critical state. */
static struct error *parse_status(const struct command *command, char **typed, char ***words)
{
    bool monitored = g_strv_contains((const char *const *)typed, "--check");
    struct command fitted = *command;
    fitted.most -= monitored;
    struct error *error = command_parse(&fitted, typed, words);
    if (!error && given.json + prometheus + check > 1)
        error = error_new(ERROR_USAGE, "give only one of --json, --prometheus and --check");
    if (monitored)
        the_client()->stores.need = NEED_RUNNING;
    else if (!error && !(*words)[1]) /* only the own journal knows an id */
        the_client()->stores.need = NEED_ANY_STATE;
    if (error && monitored)
        conclude(VERDICT_UNKNOWN, error->message, "");
    return error;
}

static struct error *run_status(char **words)
{
    if (check)
        check_and_exit(words[0]);
    if (warning || critical || given.timeout || quiet)
        return error_new(ERROR_USAGE, "--warning, --critical, --timeout and --quiet need --check");
    return words[1] ? show_operation(words[0], words[1]) : show_status(words[0]);
}

static struct error *add_setting(json_t *settings, const char *word)
{
    g_auto(GStrv) parts = g_strsplit(word, "=", 2);
    AUTO_CONFIG config = config_default();
    config.bwlimit = config.log_level = -1;
    if (parts[0])
        TRY(config_set(&config, parts[0], parts[1] ? parts[1] : ""));
    if (config.bwlimit >= 0)
        json_object_set_new(settings, "bwlimit", json_integer(config.bwlimit));
    else if (config.log_level >= 0)
        json_object_set_new(settings, "log_level", json_integer(config.log_level));
    else
        return error_new(ERROR_USAGE,
                         "only bwlimit and log_level change while mounted: for \"%.64s\", unmount "
                         "and mount",
                         parts[0] ? parts[0] : "");
    return NULL;
}

static struct error *run_set(char **words)
{
    json_auto_t *settings = request_new("set");
    for (char **word = words + 1; *word; word++)
        TRY(add_setting(settings, *word));
    return client_call(the_client(), words[0], json_incref(settings), NULL);
}

static const GOptionEntry status_options[] = {
    OBJECT_OPTION,
    FLAG_OPTION("prometheus", prometheus, "Print metrics in Prometheus's text format"),
    FLAG_OPTION("check", check, "Print one line, and exit with a status for Nagios or cron"),
    VALUE_OPTION("warning", warning, "With --check: warn of a backlog this old (15m)", "AGE"),
    VALUE_OPTION("critical", critical,
                 "With --check: a backlog or outage this old is critical (2h)", "AGE"),
    VALUE_OPTION("timeout", given.timeout, "With --check: wait this long for the daemon (20)",
                 "SECONDS"),
    FLAG_OPTION("quiet", quiet, "With --check: print nothing if all is well"),
    {0}};

const struct command status_commands[] = {
    {"sync", "PATH", "Wait until the store has everything under its real names", 1, 1, run_sync,
     "Files that the store has refused are tried once more. Exits with 1 if it still\n"
     "refuses them, and with 3, once, after a conflict.\n",
     .options = OPTIONS(TIMEOUT_OPTION), .words = {WORD_PLACE}, NEED_ANY_STATE},
    {"status",
     "PATH [ID]",
     "Say what is not on the store yet and why, or how far an operation is",
     1,
     2,
     run_status,
     "With --check it exits with 0 (OK), 1 (WARNING), 2 (CRITICAL) or 3 (UNKNOWN).\n",
     status_options,
     parse_status,
     {WORD_PLACE},
     NEED_OWN_STATE},
    {"set", "PATH OPTION=VALUE...", "Change bwlimit or log_level while mounted", 2, G_MAXUINT,
     run_set,
     .details =
         "As in: stagefs set /mnt/nas bwlimit=2M. It holds at once, for running uploads too,\n"
         "and until the next unmount. Only root and the mount's owner may do it.\n",
     .words = {WORD_PLACE}, NEED_RUNNING},
    {0}};
