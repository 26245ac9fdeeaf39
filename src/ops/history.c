#include "ops/history.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "journal/record.h"
#include "journal/snapshots.h"
#include "journal/timeline.h"
#include "ops/message.h"
#include "ops/replay.h"
#include "ops/summary.h"
#include "ops/views.h"

#define MOST_PROBLEMS 200

struct sink {
    const struct history *history;
    json_t *list; /* NULL to emit the rows */
};

static void add_row(const struct sink *sink, json_t *row)
{
    if (sink->list)
        json_array_append_new(sink->list, row);
    else
        sink->history->emit(sink->history->context, row);
}

static struct sink list_in(const struct history *history, json_t *result, const char *key)
{
    json_object_set_new(result, key, json_array());
    return (struct sink){history, json_object_get(result, key)};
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
        json_object_set_new(line, "uid", json_integer(event->actor.uid));
        json_object_set_new(line, "pid", json_integer(event->actor.pid));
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
    if (sink->history->views &&
        (shown.path != event->path || shown.to != event->to || g_str_equal(event->op, "promote")))
        shown.detail = NULL;
    if (views_show_event(sink->history->views, event))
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

struct error *history_log(const struct history *history, struct event_filter filter,
                          int64_t *searched)
{
    struct journal *journal = history->journal;
    journal_enter(journal);
    filter.placed = event_last(journal);
    bool news = filter.placed != *searched;
    bool doubtful = news && allow_for_wrong_clocks(journal, &filter) && *searched < 0;
    TRY(journal_leave(journal, NULL));
    if (doubtful)
        history->emit(history->context,
                      json_pack("{ss}", "warning",
                                "a writer's clock was wrong around that time, so all events that "
                                "may belong to the period are listed"));
    *searched = filter.placed;
    if (!news)
        return NULL;
    journal_enter(journal);
    events_search(journal, &filter, add_event, &(struct sink){history, NULL});
    return journal_leave(journal, NULL);
}

static void add_snapshot(void *context, const char *name, int64_t event, int64_t time)
{
    const struct sink *sink = context;
    g_autofree char *when = text_time(time);
    json_t *row = json_pack("{sI ss}", "commit", commit_of_event(sink->history->journal, event),
                            "time", when);
    put_readable(row, "name", name);
    add_row(sink, row);
}

struct error *history_snapshots(const struct history *history)
{
    json_auto_t *rows = json_array();
    journal_enter(history->journal);
    snapshots_visit(history->journal, add_snapshot, &(struct sink){history, rows});
    TRY(journal_leave(history->journal, NULL));
    FOR_ITEMS(row, rows)
        history->emit(history->context, json_incref(row));
    return NULL;
}

static void add_step(void *context, const struct step_row *step)
{
    const struct sink *sink = context;
    const char *source = if_shown(sink, step->source), *target = if_shown(sink, step->target);
    if (sink->history->views && !source && !target)
        return;
    json_t *row = json_object();
    const char *keys[] = {"op", "from", "to", "outcome", "checked", "cause"};
    const char *values[] = {step->op,      source,
                            target,        step->outcome,
                            step->checked, sink->history->views ? NULL : step->cause};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        put_readable(row, keys[i], values[i]);
    add_row(sink, row);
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

/* By its number, a commit that is not done can be shown too. */
static struct error *find_commit(struct journal *journal, const char *text, int64_t *commit)
{
    journal_enter(journal);
    bool known = g_ascii_string_to_signed(text, 10, 1, INT64_MAX, commit, NULL) &&
                 record_head_get(journal, *commit, &(struct record_head){0});
    TRY(journal_leave(journal, NULL));
    return known ? NULL : moment_resolve(journal, text, commit);
}

struct error *history_show(const struct history *history, const char *moment, json_t *result)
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
    json_object_update_new(result, json_pack("{sI sb ss ss ss}", "commit", commit, "done",
                                             head.state == RECORD_DONE, "time", time, "holder",
                                             holder, "sha256", hash));
    struct sink events = list_in(history, result, "events"),
                steps = list_in(history, result, "steps");
    events_visit(journal, previous.last_event, head.last_event, add_event, &events);
    steps_visit(journal, commit, add_step, &steps);
    json_object_set_new(result, "attempts",
                        history->views ? json_array() : list_attempts(journal, commit));
    return journal_leave(journal, NULL);
}

static void add_failure(void *context, int64_t commit, int64_t time, const char *path,
                        const char *cause)
{
    const struct sink *sink = context;
    if (!views_show(sink->history->views, path))
        return;
    g_autofree char *when = text_time(time);
    json_t *row = json_pack("{sI ss}", "commit", commit, "time", when);
    put_readable(row, "path", path);
    put_readable(row, "detail", cause);
    add_row(sink, row);
}

struct error *history_report(const struct history *history, int64_t most_events, json_t *result)
{
    struct journal *journal = history->journal;
    struct sink events = list_in(history, result, "events"),
                notices = list_in(history, result, "notices"),
                failures = list_in(history, result, "failures");
    journal_enter(journal);
    json_object_update_new(result, summarize_history(journal, history->views));
    events_visit(journal, event_last(journal) - most_events, INT64_MAX, add_event, &events);
    events_of_notices_visit(journal, MOST_PROBLEMS, add_event, &notices);
    failures_visit(journal, MOST_PROBLEMS, add_failure, &failures);
    return journal_leave(journal, NULL);
}
