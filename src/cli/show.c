#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "control/archive.h"
#include "journal/queries.h"
#include "journal/record.h"
#include "ops/replay.h"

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

static json_t *list_attempts(struct journal *journal, int64_t commit)
{
    json_t *list = json_array();
    g_autoptr(record_t) record = record_new();
    record->head.number = commit;
    record_load_attempts(journal, record);
    for (unsigned i = 0; i < record->attempts->len; i++) {
        const struct failed_attempt *attempt =
            &g_array_index(record->attempts, struct failed_attempt, i);
        g_autofree char *time = text_time(attempt->time);
        json_t *line = json_pack("{ss}", "time", time);
        put_readable(line, "error", attempt->error);
        json_array_append_new(list, line);
    }
    return list;
}

static void print_attempts(json_t *attempts)
{
    if (json_array_size(attempts) > 0)
        puts("\nAttempts that failed:");
    for (size_t i = 0; i < json_array_size(attempts); i++) {
        g_autofree char *time = shown(json_array_get(attempts, i), "time"),
                        *error = shown(json_array_get(attempts, i), "error");
        printf("%s %s\n", time, error);
    }
}

/* By its number, a commit that is not done can be shown too. */
static struct error *find_commit(struct journal *journal, const char *text, int64_t *commit)
{
    journal_enter(journal);
    bool known = g_ascii_string_to_signed(text, 10, 1, INT64_MAX, commit, NULL) &&
                 record_head_get(journal, *commit, &(struct record_head){0});
    TRY(journal_leave(journal, NULL));
    return known ? NULL : moment_resolve(journal, text, commit);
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
    int64_t commit;
    struct record_head head, previous = {0};
    TRY(archive_open(rest[0], settings, &archive));
    TRY(find_commit(archive.journal, rest[1], &commit));
    journal_enter(archive.journal);
    record_head_get(archive.journal, commit, &head);
    if (commit > 1)
        record_head_get(archive.journal, commit - 1, &previous);
    g_autofree char *time = text_time(head.time), *holder = text_printable(head.holder),
                    *hash = text_printable(head.hash.hex);
    json_auto_t *all =
        json_pack("{sI sb ss ss ss s[] s[] so}", "commit", commit, "done",
                  head.state == RECORD_DONE, "time", time, "holder", holder, "sha256", hash,
                  "events", "steps", "attempts", list_attempts(archive.journal, commit));
    if (json) {
        events_visit(archive.journal, previous.last_event, head.last_event, append_event,
                     json_object_get(all, "events"));
        steps_visit(archive.journal, commit, add_step, json_object_get(all, "steps"));
        print_json(all);
    } else {
        printf("commit %" PRId64 " at %s by %s%s\nsha256:%s\n\nEvents:\n", commit, time, holder,
               head.state == RECORD_DONE ? "" : ", not done yet", hash);
        events_visit(archive.journal, previous.last_event, head.last_event, print_event,
                     &(enum event_format){EVENTS_TABLE});
        puts("\nSteps on the store, with their outcomes and checks:");
        steps_visit(archive.journal, commit, print_step, NULL);
        print_attempts(json_object_get(all, "attempts"));
    }
    return journal_leave(archive.journal, NULL);
}
