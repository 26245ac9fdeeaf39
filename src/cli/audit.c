/* The commands verify and report. A report is report.html, with the history's data as JSON in place
 * of its marker. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <string.h>

#include "cli/command.h"
#include "control/archive.h"

#define MARKER "@DATA@"

static const char page[] =
#include "cli/report.inc"
    ;

static struct verification what;
static char *output;
static gint64 most_events = 20000;

static void print_findings(const struct archive *archive, json_t *report)
{
    json_t *repaired = json_object_get(report, "repaired"),
           *findings = json_object_get(report, "findings");
    g_autofree char *head = shown(report, "head");
    FOR_ITEMS(finding, repaired) {
        g_autofree char *path = shown(finding, "path");
        printf("%-10s%s\n", "repaired", path);
    }
    print_changes(stdout, findings);
    if (number_in(report, "unchecked"))
        printf("Names that were being published, and so were not checked: %" PRId64 "\n",
               number_in(report, "unchecked"));
    if (json_array_size(findings) > 0)
        return;
    printf("%s whole, up to commit %" PRId64 " with the hash %s\n",
           archive->location.top || archive->store ? "History and store are"
                                                   : "The journal's history is",
           number_in(report, "commit"), head);
    if (number_in(report, "signed_from"))
        printf("The key has signed every record from commit %" PRId64 " on\n",
               number_in(report, "signed_from"));
}

static struct error *run_verify(char **words)
{
    AUTO_ARCHIVE archive = {0};
    json_auto_t *report = NULL;
    if (what.repair)
        the_client()->stores.need = NEED_WRITER;
    TRY(what.repair && !given.volume ? word_resolve(&words[0], WORD_PLACE) : NULL);
    TRY(archive_open(the_client(), words[0], given.store, &archive));
    TRY(archive_verify(&archive, &what, &report));
    if (given.json)
        print_json(report);
    else
        print_findings(&archive, report);
    size_t failed = json_array_size(json_object_get(report, "findings"));
    return failed ? error_new(ERROR_DAMAGED, "%zu checks have failed", failed) : NULL;
}

/* Only a mount is known to run on the machine whose users these are. */
static void name_users(json_t *users)
{
    FOR_ITEMS(user, users) {
        const struct passwd *account =
            number_in(user, "uid") >= 0 ? getpwuid(number_in(user, "uid")) : NULL;
        put_readable(user, "name", account ? account->pw_name : NULL);
    }
}

static struct error *collect(const struct archive *archive, json_t **data)
{
    json_auto_t *query = json_pack("{ss sI}", "what", "report", "events", most_events);
    const char *mount = archive->location.top;
    TRY(archive_ask(archive, query, data));
    if (mount)
        name_users(json_object_get(*data, "users"));
    put_time(*data, "made", clock_wall());
    put_readable(*data, "source",
                 archive->store ? archive->store->name
                 : mount        ? mount
                                : journal_directory(archive->journal));
    return NULL;
}

/* With every "<" escaped, no name can end the script element that holds the data. */
static int write_escaped(const char *text, size_t size, void *stream)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] == '<')
            fputs("\\u003c", stream);
        else
            putc(text[i], stream);
    return 0;
}

static struct error *write_page(json_t *data, const char *path)
{
    const char *marker = strstr(page, MARKER);
    /* It tells the names of private files too. */
    int fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
    FILE *stream = path ? fd < 0 ? NULL : fdopen(fd, "w") : stdout;
    if (!stream)
        return error_system(errno, "%s", path);
    fwrite(page, 1, marker - page, stream);
    json_dump_callback(data, write_escaped, stream, JSON_COMPACT | JSON_ENSURE_ASCII);
    fputs(marker + strlen(MARKER), stream);
    return path && (ferror(stream) | fclose(stream)) ? error_system(errno, "%s", path) : NULL;
}

static struct error *run_report(char **words)
{
    if (most_events < 0)
        return error_new(ERROR_USAGE, "--events takes a number from 0 up");
    AUTO_ARCHIVE archive = {0};
    json_auto_t *data = NULL, *checked = NULL;
    TRY(archive_open(the_client(), words[0], given.store, &archive));
    /* A store that is down is a result too. */
    AUTO_ERROR *failure = archive_verify(&archive, &what, &checked);
    if (error_is(failure, ERROR_USAGE))
        return g_steal_pointer(&failure);
    TRY(collect(&archive, &data));
    put_readable(data, "verify_error", failure ? failure->message : NULL);
    put_packed(data, "{sO* sb sb}", "verify", failure ? NULL : checked, "deep", what.deep,
               "with_store", archive.location.top || archive.store);
    return write_page(data, output);
}

static const GOptionEntry verify_options[] = {
    FLAG_OPTION("deep", what.deep, "Download and hash every file"),
    VALUE_OPTION("head", what.head,
                 "A record's hash from an earlier verify, which must be in the chain", "HASH"),
    VALUE_OPTION("key", what.key, "The public Ed25519 key that must have signed the records",
                 "FILE"),
    FLAG_OPTION("repair", what.repair,
                "Upload missing and changed files again, from the cache or the attic"),
    OBJECT_OPTION,
    {0}};

static const GOptionEntry report_options[] = {
    VALUE_OPTION("output", output, "Write to this file, and not to standard output", "FILE"),
    OPTION("events", 0, INT64, most_events, "How many of the latest events the table has (20000)",
           "N"),
    FLAG_OPTION("deep", what.deep, "As for verify"),
    VALUE_OPTION("head", what.head, "As for verify", "HASH"),
    VALUE_OPTION("key", what.key, "As for verify", "FILE"),
    {0}};

const struct command audit_commands[] = {
    {"verify", "SOURCE", "Check the history, and the store against it", 1, 1, run_verify,
     SOURCE_HELP, .options = verify_options, .words = {WORD_SOURCE}, NEED_READER},
    {"report", "SOURCE", "Write the history as one HTML page", 1, 1, run_report, SOURCE_HELP,
     .options = report_options, .words = {WORD_SOURCE}, NEED_READER},
    {0}};
