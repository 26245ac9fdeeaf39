#include "ops/feed.h"

#include <inttypes.h>

#include "base/scope.h"
#include "journal/fed.h"
#include "ops/feed_record.h"
#include "ops/feed_tree.h"
#include "ops/replay.h"
#include "remote/checkpoint_files.h"
#include "remote/player.h"

#define JOURNAL_PAUSE (200 * MILLISECOND)
#define STORE_PAUSE SECOND
/* Only a listing shows a gap, but it costs as much as the whole log is long. */
#define BETWEEN_LISTINGS (300 * SECOND)
/* Beyond so many, rows wait in a scratch journal. */
#define MOST_ROWS_IN_MEMORY 20000

struct feed {
    const struct history *history;
    const char *top;
    int64_t cursor;          /* the last commit that has been read */
    struct record_head head; /* that commit's; without a number until it is known */
    int64_t highest;         /* a record that exists */
    int64_t next_listing;
    struct past tree; /* as of the cursor; built only for a record that needs it */
    json_t *rows;     /* not told yet, of the records before that one */

    int64_t told; /* the commit of the latest row */
    struct error *unheard;
};

static struct error *error_pruned(const struct feed *feed, int64_t base)
{
    return error_new(ERROR_NOT_FOUND,
                     "history up to commit %" PRId64 " has been pruned, so the changes after "
                     "%" PRId64 " are not known: start from stagefs manifest --at %" PRId64
                     ", and go on after that commit",
                     base, feed->cursor, base);
}

static struct error *error_future(const struct feed *feed)
{
    return error_new(ERROR_NOT_FOUND,
                     "there is no commit %" PRId64 " here, where the newest is %" PRId64
                     ": the cursor belongs to another volume, or this source is behind",
                     feed->cursor, feed->highest);
}

static struct error *find_end_in_journal(struct feed *feed)
{
    struct journal *journal = feed->history->journal;
    struct record_head newest;
    journal_enter(journal);
    record_head_get(journal, 0, &newest);
    int64_t base = checkpoint_base(journal).commit;
    TRY(journal_leave(journal, NULL));
    feed->highest = newest.number - (newest.state == RECORD_PREPARED);
    if (feed->cursor < base)
        return error_pruned(feed, base);
    return feed->cursor > feed->highest ? error_future(feed) : NULL;
}

static struct error *find_end_on_store(struct feed *feed)
{
    struct store *store = feed->history->store;
    bool exists = true;
    if (clock_steady() < feed->next_listing)
        return NULL;
    TRY(records_highest(store, &feed->highest));
    if (!feed->highest)
        return error_new(feed->next_listing ? ERROR_RETRYABLE : ERROR_NOT_FOUND,
                         "%s has no stagefs history", store->name);
    if (feed->cursor > feed->highest) /* a listing may be cut short */
        TRY(records_has(store, feed->cursor, &exists));
    feed->next_listing = clock_steady() + BETWEEN_LISTINGS;
    return exists ? NULL : error_future(feed);
}

static struct error *explain_gap(const struct feed *feed)
{
    struct store *store = feed->history->store;
    struct checkpoint_name base;
    TRY(checkpoint_find_base(store, &base));
    if (feed->cursor < base.commit)
        return error_pruned(feed, base.commit);
    g_autofree char *key = records_key(feed->cursor + 1);
    return records_blame(store, key,
                         error_new(ERROR_DAMAGED, "it or its note is missing or incomplete"));
}

/* Gives NULL unless the next commit is done. Only the newest may be unfinished. */
static struct error *read_from_store(const struct feed *feed, struct log_reader *reader,
                                     struct record **record)
{
    AUTO_LOG_ENTRY entry = {0};
    TRY(log_reader_take(reader, feed->cursor + 1, &entry));
    if (entry.record && entry.record->head.state == RECORD_DONE)
        *record = g_steal_pointer(&entry.record);
    return !*record && feed->cursor + 1 < feed->highest ? explain_gap(feed) : NULL;
}

/* The same by a journal, which may have only the record's hash. */
static struct error *read_known(const struct feed *feed, struct log_reader *reader,
                                struct record **record)
{
    struct journal *journal = feed->history->journal;
    int64_t number = feed->cursor + 1;
    struct record_head head;
    if (number > feed->highest)
        return NULL;
    journal_enter(journal);
    record_head_get(journal, number, &head);
    TRY(journal_leave(journal, NULL));
    if (number == feed->highest && head.state != RECORD_DONE)
        return NULL;
    TRY(player_read_known(journal, number, record));
    if (!*record)
        TRY(reader ? read_from_store(feed, reader, record) : player_needs_store(number));
    if (!*record)
        return explain_gap(feed);
    return g_str_equal((*record)->head.hash.hex, head.hash.hex)
               ? NULL
               : error_new(ERROR_DAMAGED,
                           "the record of commit %" PRId64
                           " is not the one that the journal knows: run stagefs verify",
                           number);
}

/* A checkpoint saves the replay up to it, but a journal can do without the store. */
static struct error *replay_to_cursor(struct feed *feed)
{
    const struct history *history = feed->history;
    struct replay replay = {history->journal,
                            {history->store, .stash = history->stash},
                            feed->cursor,
                            .from_checkpoint = history->store != NULL};
    if (!feed->cursor)
        return past_begin(NULL, NULL, &feed->tree);
    AUTO_ERROR *error = past_begin(&replay, history->observer, &feed->tree);
    if (!history->journal || !replay.from_checkpoint || !error_is(error, ERROR_RETRYABLE))
        return g_steal_pointer(&error);
    replay.from_checkpoint = false;
    return past_begin(&replay, history->observer, &feed->tree);
}

static struct error *build_tree(struct feed *feed)
{
    TRY(replay_to_cursor(feed));
    struct journal *scratch = feed->tree.journal;
    struct record_head head;
    journal_enter(scratch);
    record_head_get(scratch, 0, &head);
    struct error *error = journal_leave(scratch, NULL) ?: feed_tree_begin(scratch);
    if (error)
        past_close(&feed->tree);
    else
        feed->head = head;
    return error;
}

/* NULL if the caller has not asked for it, or may not see it. */
static json_t *row_of(const struct feed *feed, const struct fed_line *line)
{
    if (!path_within(line->path + 1, feed->top) || !views_show(feed->history->views, line->path))
        return NULL;
    json_t *row = json_pack("{sI ss}", "commit", line->commit, "change", line->change);
    put_readable(row, "path", line->path);
    put_packed(row, "{so sn}", "size",
               g_str_equal(line->change, "removed") ? json_null() : json_integer(line->size),
               "sha256");
    put_readable(row, "sha256", line->sha256);
    if (!g_utf8_validate(line->path, -1, NULL)) {
        g_autofree char *exact = g_base64_encode((const guchar *)line->path, strlen(line->path));
        put_readable(row, "path_base64", exact);
    }
    return row;
}

static void keep_line(void *context, const struct fed_line *line)
{
    const struct feed *feed = context;
    json_t *row = row_of(feed, line);
    if (row)
        json_array_append_new(feed->rows, row);
}

static struct error *check_link(const struct feed *feed, const struct record *record)
{
    struct error *error = NULL;
    if (feed->head.number == feed->cursor)
        error = record_check_link(record, &feed->head);
    else if (record->head.number != feed->cursor + 1)
        error = error_new(ERROR_DAMAGED, "it holds commit %" PRId64, record->head.number);
    return error_wrap(error, "commit %" PRId64 " is damaged", feed->cursor + 1);
}

/* The empty tree costs nothing to build. */
static bool take_without_tree(struct feed *feed, const struct record *record)
{
    return !feed->tree.journal && feed->cursor > 0 &&
           json_array_size(feed->rows) < MOST_ROWS_IN_MEMORY &&
           feed_record_visit(record, keep_line, feed);
}

static struct error *take_record(struct feed *feed, const struct record *record)
{
    TRY(check_link(feed, record));
    if (!take_without_tree(feed, record)) {
        if (!feed->tree.journal)
            TRY(build_tree(feed) ?: check_link(feed, record));
        TRY(feed_tree_apply(feed->tree.journal, record));
    }
    feed->head = record->head;
    feed->cursor++;
    return NULL;
}

static struct error *catch_up(struct feed *feed)
{
    const struct history *history = feed->history;
    TRY(history->journal ? find_end_in_journal(feed) : find_end_on_store(feed));
    struct log_source source = {.store = history->store};
    g_autoptr(log_reader_t) reader = source.store ? log_reader_new(source, feed->highest) : NULL;
    for (;;) {
        g_autoptr(record_t) record = NULL;
        TRY(observer_check(history->observer));
        TRY((history->journal ? read_known : read_from_store)(feed, reader, &record));
        if (!record)
            return NULL;
        TRY(take_record(feed, record));
    }
}

static struct error *tell_whole(const struct feed *feed)
{
    return observer_tell(feed->history->observer, "row", json_pack("{sb}", "whole", true));
}

static struct error *tell_row(struct feed *feed, json_t *row)
{
    int64_t previous = feed->told;
    feed->told = number_in(row, "commit");
    if (previous && previous != feed->told)
        TRY(tell_whole(feed));
    return observer_tell(feed->history->observer, "row", json_incref(row));
}

static bool tell_line(void *context, const struct fed_line *line)
{
    struct feed *feed = context;
    json_auto_t *row = row_of(feed, line);
    feed->unheard = row ? tell_row(feed, row) : NULL;
    return !feed->unheard;
}

static struct error *tell_lines(struct feed *feed)
{
    struct journal *scratch = feed->tree.journal;
    FOR_ITEMS(row, feed->rows)
        TRY(tell_row(feed, row));
    json_array_clear(feed->rows);
    if (scratch) {
        journal_enter(scratch);
        fed_take_lines(scratch, tell_line, feed);
        /* After a failure that may pass, the same lines would come again. */
        TRY(error_reclassify(journal_leave(scratch, g_steal_pointer(&feed->unheard)),
                             ERROR_PERMANENT));
    }
    return tell_whole(feed);
}

static struct error *warn_of_outage(const struct feed *feed, const struct error *error)
{
    json_t *row = json_object();
    g_autofree char *warning = g_strdup_printf("%s; trying again", error->message);
    field_put_text(row, "warning", feed->history->views ? "waiting for the store" : warning);
    return observer_tell(feed->history->observer, "row", row);
}

static struct error *follow(struct feed *feed)
{
    for (bool was_down = false;;) {
        AUTO_ERROR *error = catch_up(feed);
        TRY(observer_check(feed->history->observer)); /* whose error may look like an outage */
        if (error && !error_is(error, ERROR_RETRYABLE))
            return g_steal_pointer(&error);
        if (error && !was_down)
            TRY(warn_of_outage(feed, error));
        was_down = error != NULL;
        TRY(tell_lines(feed));
        clock_sleep(feed->history->journal && !error ? JOURNAL_PAUSE : STORE_PAUSE);
    }
}

struct error *feed_run(const struct history *history, const char *top, int64_t after, bool follows)
{
    json_auto_t *rows = json_array();
    struct feed feed = {history, top, .cursor = after, .rows = rows};
    if (after < 0)
        return error_new(ERROR_USAGE, "a cursor is 0 or a commit's number");
    struct error *error = follows ? follow(&feed) : catch_up(&feed) ?: tell_lines(&feed);
    past_close(&feed.tree);
    return error;
}
