#include <pwd.h>
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "control/archive.h"
#include "journal/queries.h"
#include "journal/timeline.h"

/* A date alone stands for its whole day. */
static struct error *parse_bound(const char *text, bool end, int64_t *time)
{
    int64_t span = 0;
    if (text)
        TRY(error_wrap(text_parse_time(text, time, &span), "\"%.64s\" is not valid", text));
    *time += end && span ? span - 1 : 0;
    return NULL;
}

/* An investigation must not miss an event because a wrong clock has stamped it. */
static struct error *allow_for_wrong_clocks(struct journal *journal, struct event_filter *filter)
{
    journal_enter(journal);
    filter->placed = event_last(journal);
    struct position since = {0}, until = {filter->placed, filter->placed};
    if (filter->since)
        since = timeline_position(journal, filter->since - 1);
    if (filter->until)
        until = timeline_position(journal, filter->until);
    filter->period_after = since.surely;
    filter->period_last = until.perhaps;
    if (since.surely != since.perhaps || until.surely != until.perhaps)
        log_say(LOG_WARNING, "a writer's clock was wrong around that time, so all events that may "
                             "belong to the period are listed");
    return journal_leave(journal, NULL);
}

static struct error *parse_user(const char *text, int64_t *uid)
{
    const struct passwd *account = text ? getpwnam(text) : NULL;
    *uid = account ? (int64_t)account->pw_uid : -1;
    if (text && !account && !g_ascii_string_to_signed(text, 10, 0, UINT32_MAX, uid, NULL))
        return error_new(ERROR_USAGE, "there is no user \"%.64s\" here: give the uid", text);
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
    AUTO_ARCHIVE archive = {0};
    TRY(archive_open_tree(rest[0], settings, &archive));
    if (follow && archive.store)
        return error_new(ERROR_USAGE, "--follow needs a mount: mount the store with -o ro");
    g_autofree char *rooted = g_build_filename("/", path ? path : archive.inside, NULL),
                    *wanted = g_canonicalize_filename(rooted, "/");
    filter.path = wanted;
    TRY(allow_for_wrong_clocks(archive.journal, &filter));
    return print_log(archive.journal, &filter,
                     json  ? EVENTS_JSON
                     : csv ? EVENTS_CSV
                           : EVENTS_TABLE,
                     follow);
}
