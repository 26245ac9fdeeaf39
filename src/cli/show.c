#include <inttypes.h>
#include <stdio.h>

#include "cli/command.h"
#include "control/archive.h"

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
        print_event(EVENTS_TABLE, event);
    puts("\nSteps on the store, with their outcomes and checks:");
    FOR_ITEMS(step, steps)
        print_step(step);
    print_attempts(json_object_get(commit, "attempts"));
}

struct error *run_show(const struct command *command, char **words)
{
    g_autofree char *settings = NULL;
    gboolean json = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        FLAG_OPTION("json", json, "Print one JSON object"), STORE_OPTIONS(settings), {0}};
    TRY(command_parse(command, words, options, ARCHIVE_HELP, 2, 2, &rest));
    AUTO_ARCHIVE archive = {0};
    json_auto_t *query = json_pack("{ss}", "what", "show"), *commit = NULL;
    field_put_text(query, "commit", rest[1]);
    TRY(archive_open(the_client(), rest[0], settings, &archive));
    TRY(archive_ask(&archive, query, &commit));
    (json ? print_json : print_commit)(commit);
    return NULL;
}
