/* The commands manifest and diff, which look at whole trees. */
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "control/archive.h"

static void print_checksum(void *terminal, json_t *file)
{
    g_autofree char *given = text_in(file, "name"), *sha256 = shown(file, "sha256");
    g_autoptr(GString) name = g_string_new(given);
    bool escaped = g_string_replace(name, "\\", "\\\\", 0);
    escaped |= g_string_replace(name, "\n", "\\n", 0) + g_string_replace(name, "\r", "\\r", 0) > 0;
    g_autofree char *harmless = *(bool *)terminal ? text_printable(name->str) : NULL;
    printf("%s%s  %s\n", escaped ? "\\" : "", sha256, harmless ? harmless : name->str);
}

struct error *run_manifest(const struct command *command, char **words)
{
    g_autofree char *settings = NULL, *moment = NULL;
    gboolean stored = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("at", moment, "The tree as it was then", "SNAPSHOT|COMMIT|TIME"),
        FLAG_OPTION("stored", stored,
                    "The names as the store has them: escaped ones, and one for links=record"),
        STORE_OPTIONS(settings),
        {0}};
    TRY(command_parse(command, words, options, ARCHIVE_HELP, 1, 1, &rest));
    bool terminal = isatty(STDOUT_FILENO);
    AUTO_ARCHIVE archive = {.take_row = print_checksum, .context = &terminal};
    json_auto_t *query = NULL;
    TRY(archive_open(the_client(), rest[0], settings, &archive));
    TRY(archive_tree_query(&archive, "manifest", &query));
    field_put_text(query, "at", moment);
    field_put_flag(query, "stored", stored);
    return archive_ask(&archive, query, NULL);
}

static void print_difference(void *json, json_t *row)
{
    g_autofree char *what = shown(row, "what"), *path = shown(row, "path");
    if (*(gboolean *)json)
        print_json(row);
    else
        printf("%-10s%s\n", what, path);
}

struct error *run_diff(const struct command *command, char **words)
{
    g_autofree char *settings = NULL;
    gboolean json = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {FLAG_OPTION("json", json, "Print one JSON object on each line"),
                                    STORE_OPTIONS(settings),
                                    {0}};
    TRY(command_parse(command, words, options,
                      ARCHIVE_HELP "A and B are snapshots, commit numbers or times, such as now.\n",
                      3, 3, &rest));
    AUTO_ARCHIVE archive = {.take_row = print_difference, .context = &json};
    json_auto_t *query = NULL;
    TRY(archive_open(the_client(), rest[0], settings, &archive));
    TRY(archive_tree_query(&archive, "diff", &query));
    field_put_text(query, "at", rest[1]);
    field_put_text(query, "to", rest[2]);
    return archive_ask(&archive, query, NULL);
}
