#include "cli/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/pool.h"
#include "base/text.h"
#include "cli/command.h"

enum verdict { OK, WARNING, CRITICAL, UNKNOWN };

struct limits {
    int64_t warning, critical, timeout;
};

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

void check_give_up(const struct error *cause)
{
    conclude(UNKNOWN, cause->message, "");
}

/* A thread, since only the end of the process gets another one out of a FUSE call. */
static void *watch_the_time(void *timeout)
{
    clock_sleep(*(int64_t *)timeout);
    conclude(CRITICAL, "the daemon does not answer", "");
}

static int64_t read_limit(const char *option, const char *text, int64_t usual)
{
    int64_t time = usual;
    struct error *error = text ? text_parse_duration(text, &time) : NULL;
    if (error)
        check_give_up(error_wrap(error, "%s %.64s is not valid", option, text));
    return time;
}

char *backlog_cause(json_t *status)
{
    int64_t parked = number_in(json_object_get(status, "backlog"), "parked");
    if (json_is_string(json_object_get(status, "problem")))
        return shown(status, "problem");
    if (flag_in(status, "published"))
        return NULL;
    if (parked > 0)
        return g_strdup_printf("%" PRId64 " parked, since the store refused them", parked);
    return g_strdup(number_in(json_object_get(status, "settings"), "bwlimit")
                        ? "publishing is under way, within bwlimit"
                        : "publishing is under way");
}

static enum verdict judge(json_t *status, const struct limits *limits)
{
    json_t *backlog = json_object_get(status, "backlog");
    bool behind = !flag_in(status, "published");
    bool failing = json_is_string(json_object_get(status, "problem"));
    int64_t age = MAX(number_in(backlog, "age"), number_in(status, "problem_age"));
    if (flag_in(status, "refused") || number_in(backlog, "parked") > 0 ||
        ((behind || failing) && age >= limits->critical / SECOND))
        return CRITICAL;
    return failing || (behind && age >= limits->warning / SECOND) ||
                   number_in(status, "recent_notices") > 0
               ? WARNING
               : OK;
}

static char *summarise(const char *path, json_t *status)
{
    json_t *backlog = json_object_get(status, "backlog");
    g_autofree char *cause = backlog_cause(status), *size = text_size(number_in(backlog, "bytes"));
    g_autofree char *age = text_duration(number_in(backlog, "age") * SECOND);
    GString *line = g_string_new(path);
    if (flag_in(status, "published"))
        g_string_append(line, ": everything is on the store");
    else
        g_string_append_printf(line, ": %" PRId64 " changes (%s) have waited for up to %s",
                               number_in(backlog, "inodes"), size, age);
    if (cause)
        g_string_append_printf(line, "; %s", cause);
    if (number_in(status, "recent_notices") > 0)
        g_string_append_printf(line, "; %" PRId64 " notices in the last day, see stagefs status",
                               number_in(status, "recent_notices"));
    return g_string_free(line, FALSE);
}

static char *list_figures(json_t *status, const struct limits *limits)
{
    json_t *backlog = json_object_get(status, "backlog"), *cache = json_object_get(status, "cache");
    return g_strdup_printf("age=%" PRId64 "s;%" PRId64 ";%" PRId64 " backlog=%" PRId64
                           "B parked=%" PRId64 " cache=%" PRId64 "B;;;0;%" PRId64,
                           number_in(backlog, "age"), limits->warning / SECOND,
                           limits->critical / SECOND, number_in(backlog, "bytes"),
                           number_in(backlog, "parked"), number_in(cache, "used"),
                           number_in(cache, "limit"));
}

void check_and_exit(const char *path, const struct check_options *options)
{
    struct limits limits = {read_limit("--warning", options->warning, 900 * SECOND),
                            read_limit("--critical", options->critical, 7200 * SECOND),
                            read_limit("--timeout", options->timeout, 20 * SECOND)};
    thread_start(watch_the_time, &limits.timeout);
    json_t *reply = NULL;
    struct error *error = client_call(the_client(), path, request_new("status"), &reply);
    if (error && (error_is(error, ERROR_DENIED) || error_is(error, ERROR_NOT_PERMITTED)))
        check_give_up(error_wrap(error, "check as the mount's owner, or mount with allow_other"));
    if (error)
        conclude(CRITICAL, error->message, "");
    json_t *status = json_object_get(reply, "status");
    enum verdict verdict = judge(status, &limits);
    if (verdict == OK && options->quiet)
        _exit(OK);
    conclude(verdict, summarise(path, status), list_figures(status, &limits));
}
