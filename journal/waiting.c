#include "journal/waiting.h"

#include "journal/backlog.h"
#include "journal/db.h"
#include "journal/events.h"
#include "journal/facts.h"
#include "journal/queue.h"

#define CHANGES                                                                                    \
    "SELECT operation, ino, path, to_path, moves FROM operation_changes WHERE operation IN "
#define WAITING "SELECT operation FROM waiting"

static const char *path_in(sqlite3_stmt *row, int column)
{
    const char *path = db_text(row, column);
    return path && *path == '/' ? path + 1 : NULL;
}

static void visit_rows(struct journal *journal, sqlite3_stmt *row, operation_change_visitor *visit,
                       void *context)
{
    while (db_next(journal, row))
        visit(context, &(struct operation_change){db_int(row, 0), db_int(row, 1), path_in(row, 2),
                                                  path_in(row, 3), db_int(row, 4)});
}

void unrecorded_changes_visit(struct journal *journal, int64_t after, int64_t last,
                              operation_change_visitor *visit, void *context)
{
    visit_rows(journal,
               DB_QUERY(journal,
                        CHANGES "(" WAITING " UNION SELECT id FROM operations "
                                "WHERE last_event > ? AND last_event <= ?)",
                        INT(after), INT(last)),
               visit, context);
}

void unsettled_changes_visit(struct journal *journal, int64_t last, operation_change_visitor *visit,
                             void *context)
{
    visit_rows(journal,
               DB_QUERY(journal,
                        CHANGES "(SELECT id FROM operations WHERE last_event > ? "
                                "AND last_event <= ? EXCEPT " WAITING ")",
                        INT(setting_number(journal, "settled")), INT(last)),
               visit, context);
}

bool operation_waits(struct journal *journal, int64_t id)
{
    return DB_NUMBER(journal, WAITING " WHERE operation = ?", INT(id));
}

GArray *waiting_operations(struct journal *journal)
{
    return DB_NUMBERS(journal,
                      WAITING " CROSS JOIN operations ON id = operation ORDER BY first_event");
}

void waiting_begin(struct journal *journal, int64_t id)
{
    if (!operation_waits(journal, id))
        facts_of_waiting(journal, id);
}

static void add_again(void *journal, const struct event *stored)
{
    struct event event = *stored;
    event_add(journal, &event);
    DB_RUN(journal, "UPDATE operations SET last_event = ? WHERE id = ?", INT(event.seq),
           INT(stored->seq));
    facts_of_conclusion(journal, &event);
}

/* The row has the columns of an event, with the operation in place of its number. */
void waiting_end(struct journal *journal, int64_t id)
{
    events_visit_rows(journal,
                      DB_QUERY(journal, "SELECT * FROM waiting WHERE operation = ?", INT(id)),
                      add_again, journal);
    DB_RUN(journal, "DELETE FROM waiting WHERE operation = ?", INT(id));
    commit_request(journal);
    queue_merge_all(journal); /* the next cut has its inodes, and so must have that event */
}
