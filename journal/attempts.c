/* The errors of requests that were made again. A commit's note carries them to the store. */
#include "base/clock.h"
#include "journal/db.h"
#include "journal/record.h"

/* An outage of weeks must not fill the journal. */
#define MOST_ATTEMPTS 1000

void attempt_add(struct journal *journal, const char *error)
{
    struct record_head head;
    record_head_get(journal, 0, &head);
    bool closed =
        head.state == RECORD_DONE || setting_number(journal, "attempts_closed") == head.number;
    DB_RUN(journal,
           "INSERT INTO attempts SELECT ?1, ?2, ?3 "
           "WHERE (SELECT count(*) FROM attempts WHERE record = ?1) < ?4",
           INT(head.number + closed), INT(clock_wall()), TEXT(error), INT(MOST_ATTEMPTS));
}

void attempts_close(struct journal *journal, int64_t number)
{
    setting_set_number(journal, "attempts_closed", number);
}

void record_load_attempts(struct journal *journal, struct record *record)
{
    g_array_set_size(record->attempts, 0);
    FOR_ROWS(row, journal, "SELECT time, error FROM attempts WHERE record = ? ORDER BY rowid",
             INT(record->head.number))
        record_add_attempt(record, db_int(row, 0), db_text(row, 1));
}

void record_save_attempts(struct journal *journal, const struct record *record)
{
    DB_RUN(journal, "DELETE FROM attempts WHERE record = ?", INT(record->head.number));
    for (unsigned i = 0; i < record->attempts->len; i++) {
        const struct failed_attempt *attempt =
            &g_array_index(record->attempts, struct failed_attempt, i);
        DB_RUN(journal, "INSERT INTO attempts VALUES (?, ?, ?)", INT(record->head.number),
               INT(attempt->time), TEXT(attempt->error));
    }
}
