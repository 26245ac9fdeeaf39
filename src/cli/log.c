#include <pwd.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/command.h"
#include "control/archive.h"

/* A date alone stands for its whole day. */
static struct error *parse_bound(const char *text, bool end, int64_t *time)
{
    int64_t span = 0;
    if (text)
        TRY(error_wrap(text_parse_time(text, time, &span), "\"%.64s\" is not valid", text));
    *time += end && span ? span - 1 : 0;
    return NULL;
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
    int64_t last;
};

static void print_and_remember(void *context, json_t *event)
{
    struct tail *tail = context;
    print_event(tail->format, event);
    tail->last = number_in(event, "seq");
}

static struct error *print_log(const struct archive *archive, json_t *query,
                               const struct tail *tail, bool follow)
{
    if (tail->format == EVENTS_CSV)
        puts("time,op,path,to,uid,pid,command,size,sha256,detail");
    if (tail->format == EVENTS_TABLE)
        printf("%-20s %5s %7s %-15s %-9s %10s %-12s %s\n", "TIME", "UID", "PID", "COMMAND", "OP",
               "SIZE", "SHA-256", "PATH");
    for (int64_t searched = -1;; clock_sleep(200 * MILLISECOND)) {
        json_auto_t *reply = NULL;
        json_object_update_new(query,
                               json_pack("{sI sI}", "searched", searched, "after", tail->last));
        TRY(archive_ask(archive, query, &reply));
        if (!follow || fflush(stdout))
            return NULL;
        searched = number_in(reply, "searched");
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
    int64_t first = 0, last = 0, uid;
    TRY(parse_bound(since, false, &first));
    TRY(parse_bound(until, true, &last));
    TRY(parse_user(user, &uid));
    struct tail tail = {json ? EVENTS_JSON : csv ? EVENTS_CSV : EVENTS_TABLE, 0};
    AUTO_ARCHIVE archive = {.take_row = print_and_remember, .context = &tail};
    json_auto_t *query = NULL;
    TRY(archive_open(the_client(), rest[0], settings, &archive));
    TRY(archive_tree_query(&archive, "log", &query));
    if (follow && archive.store)
        return error_new(ERROR_USAGE, "--follow needs a mount: mount the store with -o ro");
    g_autofree char *rooted = g_build_filename("/", path, NULL),
                    *wanted = g_canonicalize_filename(rooted, "/"),
                    *lower = hash ? g_ascii_strdown(hash, -1) : NULL;
    json_object_update_new(query,
                           json_pack("{sI sI sI}", "since", first, "until", last, "uid", uid));
    field_put_text(query, "path", path ? wanted + 1 : NULL);
    field_put_text(query, "program", program);
    field_put_text(query, "event", op);
    field_put_text(query, "sha256", lower);
    return print_log(&archive, query, &tail, follow);
}
