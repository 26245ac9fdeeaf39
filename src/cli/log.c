/* The commands log and show. */
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/archive.h"
#include "inspect/replay.h"
#include "journal/queries.h"
#include "journal/record.h"

/* A date alone stands for its whole day. */
static struct error *parse_bound(const char *text, bool end, int64_t *time)
{
    int64_t span = 0;
    if (text && !text_parse_time(text, time, &span))
        return error_new(ERROR_USAGE, EINVAL,
                         "\"%.64s\" is no time such as 2026-03-01, 2026-03-01T12:00 or \"2h ago\"",
                         text);
    *time += end && span ? span - 1 : 0;
    return NULL;
}

static struct error *parse_user(const char *text, int64_t *uid)
{
    const struct passwd *account = text ? getpwnam(text) : NULL;
    *uid = account ? (int64_t)account->pw_uid : -1;
    if (text && !account && !g_ascii_string_to_signed(text, 10, 0, UINT32_MAX, uid, NULL))
        return error_new(ERROR_USAGE, EINVAL, "there is no user \"%.64s\" here: give the uid",
                         text);
    return NULL;
}

struct tail {
    enum event_format format;
    struct event_filter *filter;
    int64_t last;
};

static void print_and_remember(void *context, const struct event *event)
{
    struct tail *tail = context;
    print_event(&tail->format, event);
    tail->last = event->seq;
}

static struct error *print_log(struct journal *journal, struct event_filter *filter,
                               enum event_format format, bool follow)
{
    struct tail tail = {format, filter, 0};
    if (format == EVENTS_CSV)
        puts("time,op,path,to,uid,pid,command,size,sha256,detail");
    if (format == EVENTS_TABLE)
        printf("%-20s %5s %7s %-15s %-9s %10s %-12s %s\n", "TIME", "UID", "PID", "COMMAND", "OP",
               "SIZE", "SHA-256", "PATH");
    for (int64_t searched = -1;; g_usleep(200000)) {
        journal_enter(journal);
        int64_t last = event_last(journal);
        if (last != searched)
            events_search(journal, filter, print_and_remember, &tail);
        TRY(journal_leave(journal, NULL));
        if (!follow || fflush(stdout))
            return NULL;
        searched = last;
        filter->after = tail.last;
    }
}

struct error *run_log(const struct command *command, char **words)
{
    g_autofree char *path = NULL, *since = NULL, *until = NULL, *user = NULL, *program = NULL,
                    *op = NULL, *hash = NULL, *settings = NULL;
    gboolean json = FALSE, csv = FALSE, follow = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("path", path,
                     "Only this file or tree, through its renames; from the volume's root", "PATH"),
        VALUE_OPTION("since", since, "Only from this time on", "TIME"),
        VALUE_OPTION("until", until, "Only up to this time", "TIME"),
        VALUE_OPTION("user", user, "Only this user's changes", "NAME|UID"),
        VALUE_OPTION("command", program, "Only this program's changes", "NAME"),
        VALUE_OPTION("op", op, "Only this operation, such as write or unlink", "OP"),
        VALUE_OPTION("sha256", hash, "Only content whose hash starts like this", "HEX"),
        FLAG_OPTION("follow", follow, "Go on printing new events"),
        FLAG_OPTION("json", json, "Print one JSON object on each line"),
        FLAG_OPTION("csv", csv, "Print CSV"),
        STORE_OPTIONS(settings),
        {0}};
    TRY(command_parse(command, words, options, ARCHIVE_HELP, 1, 1, &rest));
    g_autofree char *lower = hash ? g_ascii_strdown(hash, -1) : NULL;
    struct event_filter filter = {.command = program, .op = op, .sha256 = lower};
    TRY(parse_bound(since, false, &filter.since));
    TRY(parse_bound(until, true, &filter.until));
    TRY(parse_user(user, &filter.uid));
    AUTO_ARCHIVE archive;
    TRY(archive_open(rest[0], settings, &archive));
    if (follow && archive.store)
        return error_new(ERROR_USAGE, EINVAL, "--follow needs a mount: mount the store with -o ro");
    g_autofree char *rooted = g_build_filename("/", path ? path : archive.inside, NULL),
                    *wanted = g_canonicalize_filename(rooted, "/");
    filter.path = wanted;
    return print_log(archive.journal, &filter,
                     json  ? EVENTS_JSON
                     : csv ? EVENTS_CSV
                           : EVENTS_TABLE,
                     follow);
}

static void add_event(void *list, const struct event *event)
{
    json_array_append_new(list, event_as_json(event));
}

static void add_step(void *list, const struct step_row *step)
{
    json_t *line = json_object();
    const char *keys[] = {"op", "from", "to", "outcome", "checked", "cause"};
    const char *values[] = {step->op,      step->source,  step->target,
                            step->outcome, step->checked, step->cause};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        put_readable(line, keys[i], values[i]);
    json_array_append_new(list, line);
}

static void print_step(G_GNUC_UNUSED void *context, const struct step_row *step)
{
    g_autofree char *line = g_strdup_printf(
        "%-7s%-7s%-9s%s%s%s%s%s", step->op, step->outcome, step->checked ? step->checked : "",
        step->source ? step->source : "", step->source && step->target ? " -> " : "",
        step->target ? step->target : "", step->cause ? ": " : "", step->cause ? step->cause : "");
    g_autofree char *harmless = text_printable(line);
    puts(harmless);
}

struct error *run_show(const struct command *command, char **words)
{
    g_autofree char *settings = NULL;
    gboolean json = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        FLAG_OPTION("json", json, "Print one JSON object"), STORE_OPTIONS(settings), {0}};
    TRY(command_parse(command, words, options, ARCHIVE_HELP, 2, 2, &rest));
    AUTO_ARCHIVE archive;
    int64_t commit;
    struct record_head head, previous = {0};
    TRY(archive_open(rest[0], settings, &archive));
    TRY(moment_resolve(archive.journal, rest[1], &commit));
    journal_enter(archive.journal);
    record_head_get(archive.journal, commit, &head);
    if (commit > 1)
        record_head_get(archive.journal, commit - 1, &previous);
    g_autofree char *time = text_time(head.time), *holder = text_printable(head.holder),
                    *hash = text_printable(head.hash.hex);
    json_auto_t *all = json_pack("{sI ss ss ss s[] s[]}", "commit", commit, "time", time, "holder",
                                 holder, "sha256", hash, "events", "steps");
    if (json) {
        events_visit(archive.journal, previous.last_event, head.last_event, add_event,
                     json_object_get(all, "events"));
        steps_visit(archive.journal, commit, add_step, json_object_get(all, "steps"));
        print_json(all);
    } else {
        printf("commit %" PRId64 " at %s by %s\nsha256:%s\n\nEvents:\n", commit, time, holder,
               hash);
        events_visit(archive.journal, previous.last_event, head.last_event, print_event,
                     &(enum event_format){EVENTS_TABLE});
        puts("\nSteps on the store, with their outcomes and checks:");
        steps_visit(archive.journal, commit, print_step, NULL);
    }
    return journal_leave(archive.journal, NULL);
}
