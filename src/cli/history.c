/* The commands log, show, diff and manifest. */
#include <inttypes.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "control/archive.h"

static struct {
    char *path, *since, *until, *user, *program, *op, *hash;
} only;
static char *moment;
static gboolean csv, follow, stored;

static int64_t last_printed;

/* A spreadsheet would run a cell that starts like a formula. */
static void print_cell(const char *text, char end)
{
    g_autofree char *harmless = text_printable(text ? text : "");
    g_autoptr(GString) cell = g_string_new(harmless);
    g_string_replace(cell, "\"", "\"\"", 0);
    char first = harmless[strspn(harmless, " ")];
    printf("\"%s%s\"%c", first && strchr("=+-@", first) ? "'" : "", cell->str, end);
}

static char *number_text(json_t *event, const char *key)
{
    return json_object_get(event, key) ? g_strdup_printf("%" PRId64, number_in(event, key))
                                       : g_strdup("");
}

static void print_event(json_t *event)
{
    if (given.json) {
        print_json(event);
        return;
    }
    g_autofree char *uid = number_text(event, "uid"), *pid = number_text(event, "pid"),
                    *size = number_text(event, "size");
    const char *time = word_in(event, "time"), *op = word_in(event, "op"),
               *path = word_in(event, "path"), *to = word_in(event, "to"),
               *command = word_in(event, "command"), *sha256 = word_in(event, "sha256"),
               *detail = word_in(event, "detail");
    if (csv) {
        const char *cells[] = {time, op, path, to, uid, pid, command, size, sha256, detail};
        for (size_t i = 0; i < G_N_ELEMENTS(cells); i++)
            print_cell(cells[i], i + 1 < G_N_ELEMENTS(cells) ? ',' : '\n');
        return;
    }
    g_autofree char *line = g_strdup_printf(
        "%.*sZ %5s %7s %-15s %-9s %10s %-12.12s %s%s%s%s%s", (int)strcspn(time, "."), time, uid,
        pid, command, op, size, sha256, path, *to ? " -> " : "", to, *detail ? "  " : "", detail);
    g_autofree char *harmless = text_printable(line);
    puts(harmless);
}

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

static void print_and_remember(json_t *event)
{
    print_event(event);
    last_printed = number_in(event, "seq");
}

static struct error *print_log(const struct archive *archive, json_t *query)
{
    AUTO_CHANNEL following = {.fd = -1};
    if (follow)
        archive_follow(archive, &following);
    if (!given.json && csv)
        puts("time,op,path,to,uid,pid,command,size,sha256,detail");
    else if (!given.json)
        printf("%-20s %5s %7s %-15s %-9s %10s %-12s %s\n", "TIME", "UID", "PID", "COMMAND", "OP",
               "SIZE", "SHA-256", "PATH");
    the_client()->take_row = print_and_remember;
    for (int64_t searched = -1;; clock_sleep(200 * MILLISECOND)) {
        json_auto_t *reply = NULL;
        put_packed(query, "{sI sI}", "searched", searched, "after", last_printed);
        TRY(archive_ask(archive, query, &reply));
        if (!follow || fflush(stdout))
            return NULL;
        searched = number_in(reply, "searched");
    }
}

static struct error *run_log(char **words)
{
    int64_t first = 0, last = 0, uid;
    TRY(parse_bound(only.since, false, &first));
    TRY(parse_bound(only.until, true, &last));
    TRY(parse_user(only.user, &uid));
    AUTO_ARCHIVE archive = {0};
    json_auto_t *query = NULL;
    TRY(archive_open(the_client(), words[0], given.store, &archive));
    TRY(archive_tree_query(&archive, "log", &query));
    if (follow && archive.store)
        return error_new(ERROR_USAGE, "--follow needs a mount: mount the store with -o ro");
    g_autofree char *rooted = g_build_filename("/", only.path, NULL),
                    *wanted = g_canonicalize_filename(rooted, "/"),
                    *lower = only.hash ? g_ascii_strdown(only.hash, -1) : NULL;
    put_packed(query, "{sI sI sI}", "since", first, "until", last, "uid", uid);
    field_put_text(query, "path", only.path ? wanted + 1 : NULL);
    field_put_text(query, "program", only.program);
    field_put_text(query, "event", only.op);
    field_put_text(query, "sha256", lower);
    return print_log(&archive, query);
}

static void print_step(json_t *step)
{
    g_autofree char *op = shown(step, "op"), *outcome = shown(step, "outcome"),
                    *checked = shown(step, "checked"), *from = shown(step, "from"),
                    *to = shown(step, "to"), *cause = shown(step, "cause");
    printf("%-7s%-7s%-9s%s%s%s%s%s\n", op, outcome, checked, from, *from && *to ? " -> " : "", to,
           *cause ? ": " : "", cause);
}

static void print_attempts(json_t *attempts)
{
    if (json_array_size(attempts) > 0)
        puts("\nAttempts that failed:");
    FOR_ITEMS(attempt, attempts) {
        g_autofree char *time = shown(attempt, "time"), *error = shown(attempt, "error");
        printf("%s %s\n", time, error);
    }
}

static void print_commit(json_t *commit)
{
    json_t *events = json_object_get(commit, "events"), *steps = json_object_get(commit, "steps");
    g_autofree char *time = shown(commit, "time"), *holder = shown(commit, "holder"),
                    *hash = shown(commit, "sha256");
    printf("commit %" PRId64 " at %s by %s%s\nsha256:%s\n\nEvents:\n", number_in(commit, "commit"),
           time, holder, flag_in(commit, "done") ? "" : ", not done yet", hash);
    FOR_ITEMS(event, events)
        print_event(event);
    puts("\nSteps on the store, with their outcomes and checks:");
    FOR_ITEMS(step, steps)
        print_step(step);
    print_attempts(json_object_get(commit, "attempts"));
}

static struct error *run_show(char **words)
{
    AUTO_ARCHIVE archive = {0};
    json_auto_t *query = json_pack("{ss}", "what", "show"), *commit = NULL;
    field_put_text(query, "commit", words[1]);
    TRY(archive_open(the_client(), words[0], given.store, &archive));
    TRY(archive_ask(&archive, query, &commit));
    (given.json ? print_json : print_commit)(commit);
    return NULL;
}

/* Asks about the tree at one or two moments. */
static struct error *print_tree(const char *source, const char *what, const char *at,
                                const char *to)
{
    AUTO_ARCHIVE archive = {0};
    json_auto_t *query = NULL, *reply = NULL;
    TRY(archive_open(the_client(), source, given.store, &archive));
    TRY(archive_tree_query(&archive, what, &query));
    field_put_text(query, "at", at);
    field_put_text(query, "to", to);
    field_put_flag(query, "stored", stored);
    return archive_ask(&archive, query, &reply);
}

static void print_difference(json_t *row)
{
    g_autofree char *what = shown(row, "what"), *path = shown(row, "path");
    printf("%-10s%s\n", what, path);
}

static struct error *run_diff(char **words)
{
    the_client()->take_row = given.json ? print_json : print_difference;
    return print_tree(words[0], "diff", words[1], words[2]);
}

static void print_checksum(json_t *file)
{
    g_autofree char *exact = text_in(file, "name"), *sha256 = shown(file, "sha256");
    g_autoptr(GString) name = g_string_new(exact);
    bool escaped = g_string_replace(name, "\\", "\\\\", 0);
    escaped |= g_string_replace(name, "\n", "\\n", 0) + g_string_replace(name, "\r", "\\r", 0) > 0;
    g_autofree char *harmless = text_printable(name->str);
    bool is_exact = g_str_equal(harmless, name->str) || !isatty(STDOUT_FILENO);
    printf("%s%s  %s\n", escaped ? "\\" : "", sha256, is_exact ? name->str : harmless);
}

static struct error *run_manifest(char **words)
{
    the_client()->take_row = print_checksum;
    return print_tree(words[0], "manifest", moment, NULL);
}

static const GOptionEntry log_options[] = {
    VALUE_OPTION("path", only.path,
                 "Only this file or tree, through its renames; from the volume's root", "PATH"),
    VALUE_OPTION("since", only.since, "Only from this time on", "TIME"),
    VALUE_OPTION("until", only.until, "Only up to this time", "TIME"),
    VALUE_OPTION("user", only.user, "Only this user's changes", "NAME|UID"),
    VALUE_OPTION("command", only.program, "Only this program's changes", "NAME"),
    VALUE_OPTION("op", only.op, "Only this operation, such as write or unlink", "OP"),
    VALUE_OPTION("sha256", only.hash, "Only content whose hash starts like this", "HEX"),
    FLAG_OPTION("follow", follow, "Go on printing new events"),
    LINES_OPTION,
    FLAG_OPTION("csv", csv, "Print CSV"),
    {0}};

static const GOptionEntry manifest_options[] = {
    VALUE_OPTION("at", moment, "The tree as it was then", "SNAPSHOT|COMMIT|TIME"),
    FLAG_OPTION("stored", stored,
                "The names as the store has them: escaped ones, and one for links=record"),
    {0}};

const struct command history_commands[] = {
    {"log", "SOURCE", "List who changed what, and when", 1, 1, run_log, SOURCE_HELP,
     .options = log_options, .words = {WORD_SOURCE}, NEED_READER},
    {"show", "SOURCE COMMIT", "Show a commit's events, and its steps on the store", 2, 2, run_show,
     SOURCE_HELP, .options = OPTIONS(OBJECT_OPTION), .words = {WORD_SOURCE}, NEED_READER},
    {"diff", "SOURCE A B", "List what differs between two moments", 3, 3, run_diff,
     SOURCE_HELP "A and B are snapshots, commit numbers or times, such as now.\n",
     .options = OPTIONS(LINES_OPTION), .words = {WORD_SOURCE}, NEED_READER},
    {"manifest", "SOURCE", "Print the tree in sha256sum's format", 1, 1, run_manifest, SOURCE_HELP,
     .options = manifest_options, .words = {WORD_SOURCE}, NEED_READER},
    {0}};
