#include "ops/history.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "journal/queries.h"
#include "journal/record.h"
#include "journal/snapshots.h"
#include "journal/timeline.h"
#include "ops/feed.h"
#include "ops/replay.h"
#include "ops/summary.h"
#include "ops/trees.h"

#define MOST_PROBLEMS 200

struct sink {
    const struct history *history;
    json_t *list; /* NULL to tell the rows to the observer */
};

static void add_row(const struct sink *sink, json_t *row)
{
    if (sink->list)
        json_array_append_new(sink->list, row);
    else
        error_free(observer_tell(sink->history->observer, "row", row));
}

static const char *if_shown(const struct sink *sink, const char *path)
{
    return views_show(sink->history->views, path) ? path : NULL;
}

static char *exact_time(int64_t time)
{
    g_autofree char *seconds = text_time(time);
    return g_strdup_printf("%.*s.%09ldZ", (int)strlen(seconds) - 1, seconds,
                           clock_to_timespec(time).tv_nsec);
}

static json_t *event_as_json(const struct event *event)
{
    g_autofree char *time = exact_time(event->time);
    json_t *line = json_pack("{sI ss}", "seq", event->seq, "time", time);
    put_readable(line, "op", event->op);
    put_readable(line, "path", event->path);
    put_readable(line, "to", event->to);
    field_put_number(line, "ino", event->ino);
    if (event->has_actor) {
        put_packed(line, "{sI sI}", "uid", (json_int_t)event->actor.uid, "pid",
                   (json_int_t)event->actor.pid);
        put_readable(line, "command", event->actor.command);
    }
    if (event->version) {
        json_object_set_new(line, "size", json_integer(event->size));
        put_readable(line, "sha256", event->sha256);
    }
    put_readable(line, "detail", event->detail);
    return line;
}

/* Of a move into or out of the views, only the name inside is told. The detail of a promotion is
 * its source, which may lie anywhere. */
static void add_event(void *context, const struct event *event)
{
    const struct sink *sink = context;
    struct event shown = *event;
    shown.path = if_shown(sink, event->path);
    shown.to = if_shown(sink, event->to);
    if (sink->history->views && (shown.path != event->path || shown.to != event->to ||
                                 g_str_has_prefix(event->op, "promote")))
        shown.detail = NULL;
    if (!sink->history->views || shown.path || shown.to)
        add_row(sink, event_as_json(&shown));
}

/* An investigation must not miss an event because a wrong clock has stamped it. Returns whether one
 * was wrong around the period. */
static bool allow_for_wrong_clocks(struct journal *journal, struct event_filter *filter)
{
    struct position since = {0}, until = {filter->placed, filter->placed};
    if (filter->since)
        since = timeline_position(journal, filter->since - 1);
    if (filter->until)
        until = timeline_position(journal, filter->until);
    filter->period_after = since.surely;
    filter->period_last = until.perhaps;
    return since.surely != since.perhaps || until.surely != until.perhaps;
}

/* A row for each event. "searched" is the last event that an earlier call has looked at, or -1. */
static struct error *answer_log(const struct history *history, const char *path, json_t *query,
                                json_t *reply)
{
    struct journal *journal = history->journal;
    struct sink rows = {history, NULL};
    int64_t searched = number_in(query, "searched");
    g_autofree char *command = text_in(query, "program"), *op = text_in(query, "event"),
                    *sha256 = text_in(query, "sha256"), *rooted = g_strconcat("/", path, NULL);
    struct event_filter filter = {.after = number_in(query, "after"),
                                  .since = number_in(query, "since"),
                                  .until = number_in(query, "until"),
                                  .uid = number_in(query, "uid"),
                                  .command = command,
                                  .op = op,
                                  .sha256 = sha256,
                                  .path = rooted};
    journal_enter(journal);
    filter.placed = event_last(journal);
    bool news = filter.placed != searched;
    bool doubtful = news && allow_for_wrong_clocks(journal, &filter) && searched < 0;
    TRY(journal_leave(journal, NULL));
    if (doubtful)
        add_row(&rows, json_pack("{ss}", "warning",
                                 "a writer's clock was wrong around that time, so all events that "
                                 "may belong to the period are listed"));
    field_put_number(reply, "searched", filter.placed);
    if (!news)
        return NULL;
    journal_enter(journal);
    events_search(journal, &filter, add_event, &rows);
    return journal_leave(journal, NULL);
}

static void add_snapshot(void *context, const char *name, int64_t event, int64_t time)
{
    const struct sink *sink = context;
    json_t *row = put_packed(list_add(sink->list), "{sI}", "commit",
                             commit_of_event(sink->history->journal, event));
    put_time(row, "time", time);
    put_readable(row, "name", name);
}

static struct error *answer_snapshots(const struct history *history, json_t *reply)
{
    journal_enter(history->journal);
    snapshots_visit(history->journal, add_snapshot,
                    &(struct sink){history, put_list(reply, "snapshots")});
    return journal_leave(history->journal, NULL);
}

static void add_step(void *context, const struct step_row *step)
{
    const struct sink *sink = context;
    const char *source = if_shown(sink, step->source), *target = if_shown(sink, step->target);
    if (sink->history->views && !source && !target)
        return;
    json_t *row = list_add(sink->list);
    put_readable(row, "op", step->op);
    put_readable(row, "from", source);
    put_readable(row, "to", target);
    put_readable(row, "outcome", step->outcome);
    put_readable(row, "checked", step->checked);
    put_readable(row, "cause", sink->history->views ? NULL : step->cause);
}

static void list_attempts(struct journal *journal, int64_t commit, json_t *list)
{
    g_autoptr(record_t) record = record_new();
    record->head.number = commit;
    record_load_attempts(journal, record);
    for (unsigned i = 0; i < record->attempts->len; i++) {
        const struct failed_attempt *attempt =
            &g_array_index(record->attempts, struct failed_attempt, i);
        json_t *line = list_add(list);
        put_time(line, "time", attempt->time);
        put_readable(line, "error", attempt->error);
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

/* One commit with its events, steps and failed attempts. */
static struct error *answer_show(const struct history *history, const char *moment, json_t *result)
{
    struct journal *journal = history->journal;
    int64_t commit;
    struct record_head head, previous = {0};
    TRY(find_commit(journal, moment, &commit));
    journal_enter(journal);
    record_head_get(journal, commit, &head);
    if (commit > 1)
        record_head_get(journal, commit - 1, &previous);
    g_autofree char *time = text_time(head.time),
                    *holder = text_printable(history->views ? "its writer" : head.holder),
                    *hash = text_printable(head.hash.hex);
    put_packed(result, "{sI sb ss ss ss}", "commit", commit, "done", head.state == RECORD_DONE,
               "time", time, "holder", holder, "sha256", hash);
    events_visit(journal, previous.last_event, head.last_event, add_event,
                 &(struct sink){history, put_list(result, "events")});
    steps_visit(journal, commit, add_step, &(struct sink){history, put_list(result, "steps")});
    json_t *attempts = put_list(result, "attempts");
    if (!history->views)
        list_attempts(journal, commit, attempts);
    return journal_leave(journal, NULL);
}

static void add_failure(void *context, int64_t commit, int64_t time, const char *path,
                        const char *cause)
{
    const struct sink *sink = context;
    if (!views_show(sink->history->views, path))
        return;
    json_t *row = put_packed(list_add(sink->list), "{sI}", "commit", commit);
    put_time(row, "time", time);
    put_readable(row, "path", path);
    put_readable(row, "detail", cause);
}

/* The data of report.html, with that many of the latest events. */
static struct error *answer_report(const struct history *history, int64_t most_events,
                                   json_t *result)
{
    struct journal *journal = history->journal;
    struct sink events = {history, put_list(result, "events")},
                notices = {history, put_list(result, "notices")},
                failures = {history, put_list(result, "failures")};
    journal_enter(journal);
    json_object_update_new(result, summarize_history(journal, history->views));
    events_visit(journal, event_last(journal) - most_events, INT64_MAX, add_event, &events);
    events_of_notices_visit(journal, MOST_PROBLEMS, add_event, &notices);
    failures_visit(journal, MOST_PROBLEMS, add_failure, &failures);
    return journal_leave(journal, NULL);
}

struct error *history_answer(const struct history *history, json_t *query, json_t *reply)
{
    g_autofree char *path = text_in(query, "path"), *commit = text_in(query, "commit"),
                    *at = text_in(query, "at"), *until = text_in(query, "to");
    if (has_word(query, "what", "snapshots"))
        return answer_snapshots(history, reply);
    if (has_word(query, "what", "report"))
        return answer_report(history, MAX(number_in(query, "events"), 0), reply);
    if (has_word(query, "what", "show") && commit)
        return answer_show(history, commit, reply);
    if (has_word(query, "what", "log") && path)
        return answer_log(history, path, query, reply);
    if (has_word(query, "what", "manifest") && path)
        return tree_manifest(history, path, at, flag_in(query, "stored"));
    if (has_word(query, "what", "diff") && path && at && until)
        return tree_diff(history, path, at, until);
    if (has_word(query, "what", "changes") && path)
        return feed_run(history, path, number_in(query, "after"), flag_in(query, "follow"));
    return error_new(ERROR_USAGE, "that is no question about history");
}
