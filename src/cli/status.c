#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/operation.h"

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
    if (json_is_true(json_object_get(status, "published"))) {
        printf("%-11severything, as of commit %" PRId64 "\n", "on store", commit);
        return;
    }
    printf("%-11sNOT everything%s%s: %" PRId64 " files (%s), %" PRId64 " other changes, %" PRId64
           " steps to go, %" PRId64 " parked\n",
           "on store", *since ? " since " : "", since, files, size,
           MAX(number_in(backlog, "inodes") - files, 0), number_in(backlog, "steps"),
           number_in(backlog, "parked"));
}

static void print_costs(json_t *status)
{
    json_t *cache = json_object_get(status, "cache"), *count;
    g_autofree char *used = text_size(number_in(cache, "used")),
                    *limit = text_size(number_in(cache, "limit"));
    g_autofree char *attic = text_size(number_in(status, "attic_bytes"));
    if (number_in(status, "attic_bytes") > 0)
        printf("%-11s%s\n", "attic", attic);
    printf("%-11s%s of %s\n%-10s", "cache", used, limit, "requests");
    const char *kind;
    json_object_foreach(json_object_get(status, "requests"), kind, count)
        printf(" %s %" JSON_INTEGER_FORMAT, kind, json_integer_value(count));
    putchar('\n');
}

struct error *run_status(const struct command *command, char **words)
{
    gboolean json = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {FLAG_OPTION("json", json, "Print one JSON object"), {0}};
    TRY(command_parse(command, words, options, NULL, 1, 2, &rest));
    if (rest[1])
        return show_operation(rest[0], rest[1], json);
    json_auto_t *reply = NULL;
    TRY(client_call(rest[0], json_pack("{ss}", "op", "status"), &reply));
    json_t *status = json_object_get(reply, "status");
    if (json) {
        print_json(status);
        return NULL;
    }
    print_backlog(status);
    print_line("problem", status, "problem");
    print_line("store", status, "store");
    print_line("role", status, "role");
    print_line("state", status, "state");
    print_costs(status);
    print_parked(stdout, json_object_get(status, "parked"));
    print_notices(stdout, json_object_get(status, "notices"));
    return NULL;
}
