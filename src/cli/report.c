/* The report command: report.html, with the history's data as JSON in place of its marker. */
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/command.h"
#include "control/archive.h"

#define MARKER "@DATA@"
#define USUAL_EVENTS 20000

static const char page[] =
#include "cli/report.inc"
    ;

/* Only a mount is known to run on the machine whose users these are. */
static void name_users(json_t *users)
{
    FOR_ITEMS(user, users) {
        const struct passwd *account =
            number_in(user, "uid") >= 0 ? getpwuid(number_in(user, "uid")) : NULL;
        put_readable(user, "name", account ? account->pw_name : NULL);
    }
}

static struct error *collect(const struct archive *archive, int64_t most_events, json_t **data)
{
    json_auto_t *query = json_pack("{ss sI}", "what", "report", "events", most_events);
    g_autofree char *now = text_time(clock_wall());
    const char *mount = archive->location.top;
    TRY(archive_ask(archive, query, data));
    if (mount)
        name_users(json_object_get(*data, "users"));
    put_readable(*data, "made", now);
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

struct error *run_report(const struct command *command, char **words)
{
    g_autofree char *settings = NULL, *output = NULL, *head = NULL, *key = NULL;
    gboolean deep = FALSE;
    gint64 most_events = USUAL_EVENTS;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("output", output, "Write to this file, and not to standard output", "FILE"),
        {"events", 0, 0, G_OPTION_ARG_INT64, &most_events,
         "How many of the latest events the table has (20000)", "N"},
        FLAG_OPTION("deep", deep, "As for verify"),
        VALUE_OPTION("head", head, "As for verify", "HASH"),
        VALUE_OPTION("key", key, "As for verify", "FILE"),
        STORE_OPTIONS(settings),
        {0}};
    TRY(command_parse(command, words, options, ARCHIVE_HELP, 1, 1, &rest));
    if (most_events < 0)
        return error_new(ERROR_USAGE, "--events takes a number from 0 up");
    AUTO_ARCHIVE archive = {0};
    json_auto_t *data = NULL, *checked = NULL;
    TRY(archive_open(the_client(), rest[0], settings, &archive));
    /* A store that is down is a result too. */
    AUTO_ERROR *failure =
        archive_verify(&archive, &(struct verification){deep, FALSE, head, key}, &checked);
    if (error_is(failure, ERROR_USAGE))
        return g_steal_pointer(&failure);
    TRY(collect(&archive, most_events, &data));
    put_readable(data, "verify_error", failure ? failure->message : NULL);
    json_object_update_new(data,
                           json_pack("{sO* sb sb}", "verify", failure ? NULL : checked, "deep",
                                     deep, "with_store", archive.location.top || archive.store));
    return write_page(data, output);
}
