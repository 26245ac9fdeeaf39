#include "journal/events.h"

#include "base/clock.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/db.h"
#include "journal/facts.h"
#include "journal/operations.h"
#include "journal/queue.h"
#include "journal/record.h"

/* The numbers go on even if history holds nothing of what is recorded. */
#define LAST_EVENT                                                                                 \
    "coalesce((SELECT max(seq) FROM history), (SELECT max(last_event) FROM records), 0)"

static int64_t insert(struct journal *journal, int64_t seq, const struct event *event)
{
    struct db_value none = ID(0);
    DB_RUN(journal,
           "INSERT INTO history VALUES (coalesce(?, " LAST_EVENT " + 1), "
           "?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?)",
           ID(seq), INT(event->time), TEXT(event->op), TEXT(event->path), TEXT(event->to),
           ID(event->ino), event->has_actor ? INT(event->actor.uid) : none,
           event->has_actor ? INT(event->actor.pid) : none,
           event->has_actor ? TEXT(event->actor.command) : none, ID(event->version),
           event->version ? INT(event->size) : none, TEXT(event->sha256), TEXT(event->detail));
    return sqlite3_last_insert_rowid(db_handle(journal));
}

void event_add(struct journal *journal, struct event *event)
{
    event->time = clock_wall();
    event->seq = insert(journal, 0, event);
    queue_count(journal, 0, 1);
    if (event->has_actor) {
        backlog_note_own_change(journal, event->seq);
        promotions_note_change(journal, event);
    }
}

void events_import(struct journal *journal, const GPtrArray *events)
{
    FOR_EACH(struct event, event, events)
        insert(journal, event->seq, event);
}

void events_delete(struct journal *journal, int64_t after, int64_t last)
{
    DB_RUN(journal, "DELETE FROM history WHERE seq > ? AND seq <= ?", INT(after), INT(last));
    facts_delete(journal, after, last);
}

int64_t event_last(struct journal *journal)
{
    return DB_NUMBER(journal, "SELECT " LAST_EVENT);
}

void events_complete(struct journal *journal, int64_t after, int64_t last)
{
    DB_RUN(journal,
           "UPDATE history SET sha256 = (SELECT sha256 FROM contents WHERE id = history.version) "
           "WHERE seq > ? AND seq <= ? AND version IS NOT NULL AND sha256 IS NULL",
           INT(after), INT(last));
    DB_RUN(journal,
           "UPDATE replaced SET sha256 = (SELECT sha256 FROM contents WHERE id = replaced.version) "
           "WHERE event > ? AND event <= ? AND sha256 IS NULL",
           INT(after), INT(last));
}

void events_visit_rows(struct journal *journal, sqlite3_stmt *row, event_visitor *visit,
                       void *context)
{
    while (db_next(journal, row)) {
        struct event event = {.seq = db_int(row, 0),
                              .time = db_int(row, 1),
                              .op = db_text(row, 2),
                              .path = db_text(row, 3),
                              .to = db_text(row, 4),
                              .ino = db_int(row, 5),
                              .has_actor = db_text(row, 8) != NULL,
                              .actor = {.uid = db_int(row, 6), .pid = db_int(row, 7)},
                              .version = db_int(row, 9),
                              .size = db_int(row, 10),
                              .sha256 = db_text(row, 11),
                              .detail = db_text(row, 12)};
        if (event.has_actor)
            g_strlcpy(event.actor.command, db_text(row, 8), sizeof event.actor.command);
        visit(context, &event);
    }
}

static void add_to_record(void *record, const struct event *event)
{
    record_add_event(record, event);
}

/* A statement that is running keeps SQLite's log from starting afresh, and a visitor may wait for
 * ever. So each page is read to its end before it is visited. */
void events_visit_pages(struct journal *journal, int64_t after, int64_t last, const char *inodes,
                        event_visitor *visit, void *context)
{
    for (bool more = true; more;) {
        g_autoptr(record_t) page = record_new();
        events_visit_rows(
            journal,
            DB_QUERY(journal,
                     "SELECT * FROM history WHERE seq > ?1 AND seq <= ?2 AND (?3 IS NULL "
                     "OR ino IS NULL OR to_path IS NOT NULL "
                     "OR ino IN (SELECT value FROM json_each(?3))) ORDER BY seq LIMIT ?4",
                     INT(after), INT(last), TEXT(inodes), INT(HISTORY_PAGE)),
            add_to_record, page);
        FOR_EACH(struct event, event, page->events) {
            after = event->seq;
            visit(context, event);
        }
        more = page->events->len == HISTORY_PAGE;
    }
}

void events_visit(struct journal *journal, int64_t after, int64_t last, event_visitor *visit,
                  void *context)
{
    events_visit_pages(journal, after, MIN(last, event_last(journal)), NULL, visit, context);
}

void record_load_events(struct journal *journal, int64_t after, int64_t last, struct record *record)
{
    events_visit(journal, after, last, add_to_record, record);
}
