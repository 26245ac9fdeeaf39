#include "ops/replay.h"

#include <inttypes.h>

#include "base/text.h"
#include "journal/queries.h"
#include "journal/record.h"
#include "journal/snapshots.h"
#include "journal/timeline.h"

static struct error *play(const struct replay *replay, const struct task_observer *observer,
                          struct journal *scratch)
{
    g_autoptr(player_t) player = NULL;
    TRY(player_start(replay, scratch, &player));
    for (bool more = true; more;)
        TRY(observer_check(observer) ?: player_next(player, &more));
    return NULL;
}

struct error *past_begin(const struct replay *replay, const struct task_observer *observer,
                         struct past *past)
{
    *past = (struct past){.directory = g_dir_make_tmp("stagefs-XXXXXX", NULL)};
    if (!past->directory)
        return error_new(ERROR_PERMANENT, "cannot make a scratch directory in %s: set TMPDIR",
                         g_get_tmp_dir());
    struct error *error = journal_open(past->directory, &past->journal);
    if (!error && replay)
        error = play(replay, observer, past->journal);
    if (error)
        past_close(past);
    return error;
}

/* A writer's connection would sort a whole tree in memory. */
static struct error *play_in_scratch(struct replay replay, const struct task_observer *observer,
                                     struct past *past)
{
    TRY(past_begin(&replay, observer, past));
    journal_close(g_steal_pointer(&past->journal));
    struct error *error = journal_open_to_read(past->directory, &past->journal);
    if (error)
        past_close(past);
    return error;
}

struct error *past_open_from(struct journal *known, struct log_source source, int64_t commit,
                             const struct task_observer *observer, struct past *past)
{
    return play_in_scratch((struct replay){known, source, commit, false}, observer, past);
}

struct error *past_open(struct journal *known, struct store *store, int64_t commit,
                        const struct task_observer *observer, struct past *past)
{
    return past_open_from(known, (struct log_source){.store = store}, commit, observer, past);
}

void past_close(struct past *past)
{
    journal_close(past->journal);
    if (past->directory)
        journal_remove_scratch(past->directory);
    g_free(past->directory);
    *past = (struct past){0};
}

static struct error *resolve_time(struct journal *journal, const char *text, int64_t *commit)
{
    int64_t time, span;
    TRY(error_wrap(text_parse_time(text, &time, &span),
                   "\"%.64s\" is no snapshot, commit number or time", text));
    struct position position = timeline_position(journal, time);
    int64_t latest = commit_up_to(journal, position.perhaps);
    *commit = commit_up_to(journal, position.surely);
    if (*commit == latest)
        return NULL;
    return error_new(
        ERROR_INVALID,
        "a writer's clock was wrong around \"%.64s\", so that may mean any commit from "
        "%" PRId64 " to %" PRId64 ": choose one with stagefs show, and give its number",
        text, MAX(*commit, 1), latest);
}

static struct error *resolve(struct journal *journal, const char *text, int64_t *commit)
{
    struct record_head head;
    int64_t event = snapshot_event(journal, text);
    if (event)
        *commit = commit_of_event(journal, event);
    else if (g_ascii_strcasecmp(text, "now") == 0)
        *commit = commit_up_to(journal, INT64_MAX);
    else if (!g_ascii_string_to_signed(text, 10, 1, INT64_MAX, commit, NULL))
        TRY(resolve_time(journal, text, commit));
    return *commit && record_head_get(journal, *commit, &head) && head.state == RECORD_DONE
               ? NULL
               : error_new(ERROR_NOT_FOUND, "there is no finished commit for \"%.64s\"", text);
}

struct error *moment_resolve(struct journal *journal, const char *text, int64_t *commit)
{
    journal_enter(journal);
    return journal_leave(journal, resolve(journal, text, commit));
}

struct error *moment_resolve_on_store(struct store *store, struct stash *stash, const char *text,
                                      int64_t *commit)
{
    AUTO_PAST past = {0};
    TRY(play_in_scratch((struct replay){.source = {store, stash, true}, .from_checkpoint = true},
                        NULL, &past));
    return moment_resolve(past.journal, text, commit);
}
