#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/check.h"
#include "cli/operation.h"
#include "metrics/metrics.h"

static void print_line(const char *label, json_t *status, const char *key)
{
    g_autofree char *text = shown(status, key);
    if (*text)
        printf("%-11s%s\n", label, text);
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

static void print_writing(json_t *status)
{
    int64_t count = number_in(status, "writing");
    if (count > 0)
        printf("%-11s%" PRId64
               " open files, whose new bytes count once they are closed or fsynced\n",
               "writing", count);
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
    print_writing(status);
    print_cause(status);
    print_line("store", status, "store");
    print_line("role", status, "role");
    print_line("state", status, "state");
    print_costs(status);
    print_parked(stdout, json_object_get(status, "parked"));
    print_notices(stdout, json_object_get(status, "notices"));
}

static struct error *show_status(const char *path, bool json, bool prometheus)
{
    json_auto_t *reply = NULL;
    TRY(client_call(the_client(), path, request_new("status"), &reply));
    json_t *status = json_object_get(reply, "status");
    g_autofree char *asked = path_resolve(path);
    const char *mountpoint = json_string_value(json_object_get(status, "mountpoint"));
    g_autofree char *metrics =
        prometheus ? metrics_text(mountpoint ? mountpoint : asked, status) : NULL;
    if (metrics)
        fputs(metrics, stdout);
    else if (json)
        print_json(status);
    else
        print_status(status);
    return NULL;
}

struct error *run_status(const struct command *command, char **words)
{
    gboolean json = FALSE, prometheus = FALSE, check = FALSE, quiet = FALSE;
    g_autofree char *warning = NULL, *critical = NULL, *timeout = NULL;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        FLAG_OPTION("json", json, "Print one JSON object"),
        FLAG_OPTION("prometheus", prometheus, "Print metrics in Prometheus's text format"),
        FLAG_OPTION("check", check, "Print one line, and exit with a status for Nagios or cron"),
        VALUE_OPTION("warning", warning, "With --check: warn of a backlog this old (15m)", "AGE"),
        VALUE_OPTION("critical", critical,
                     "With --check: a backlog or outage this old is critical (2h)", "AGE"),
        VALUE_OPTION("timeout", timeout, "With --check: wait this long for the daemon (20)",
                     "SECONDS"),
        FLAG_OPTION("quiet", quiet, "With --check: print nothing if all is well"),
        {0}};
    /* A monitor would take the usual status for wrong usage, 2, for a critical state. */
    bool monitored = g_strv_contains((const char *const *)words, "--check");
    struct error *error = command_parse(
        command, words, options,
        "With --check it exits with 0 (OK), 1 (WARNING), 2 (CRITICAL) or 3 (UNKNOWN).\n", 1,
        monitored ? 1 : 2, &rest);
    if (!error && json + prometheus + check > 1)
        error = error_new(ERROR_USAGE, "give only one of --json, --prometheus and --check");
    if (error && monitored)
        check_give_up(error);
    TRY(error);
    if (check)
        check_and_exit(rest[0], &(struct check_options){warning, critical, timeout, quiet});
    if (warning || critical || timeout || quiet)
        return error_new(ERROR_USAGE, "--warning, --critical, --timeout and --quiet need --check");
    return rest[1] ? show_operation(rest[0], rest[1], json)
                   : show_status(rest[0], json, prometheus);
}
