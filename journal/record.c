/* Records in the journal's tables. */
#include "journal/record.h"

#include "base/clock.h"
#include "base/compress.h"
#include "base/packed_text.h"
#include "journal/db.h"
#include "journal/told.h"

struct record_node *record_node_load(struct journal *journal, int64_t ino,
                                     struct partial_rules rules)
{
    struct record_node *item = record_node_new(ino);
    item->gone = !node_get(journal, ino, &item->node) || item->node.nlink == 0 || item->node.tx ||
                 node_is_unborn(&item->node);
    item->node.ino = ino;
    item->target = S_ISLNK(item->node.mode) ? node_target(journal, ino) : NULL;
    g_ptr_array_extend_and_steal(item->xattrs, xattrs_of(journal, ino));
    if (partial_load(journal, item, rules))
        return item;
    g_ptr_array_extend_and_steal(item->names, entries_of(journal, item->gone ? 0 : ino));
    g_ptr_array_extend_and_steal(item->places, places_of_inode(journal, ino));
    return item;
}

#define COPY_COLUMN(field, row, column) g_strlcpy(field, db_text(row, column) ?: "", sizeof(field))

bool record_head_get(struct journal *journal, int64_t number, struct record_head *head)
{
    *head = (struct record_head){.state = RECORD_DONE};
    g_autofree char *volume = setting_text(journal, "volume");
    g_strlcpy(head->volume, volume ? volume : "", sizeof head->volume);
    FOR_ROWS(row, journal,
             "SELECT * FROM records WHERE number = coalesce(?, (SELECT max(number) FROM records))",
             ID(number)) {
        head->number = db_int(row, 0);
        head->state = db_int(row, 1);
        head->time = db_int(row, 2);
        COPY_COLUMN(head->writer, row, 3);
        COPY_COLUMN(head->holder, row, 4);
        head->claimed = db_int(row, 5);
        COPY_COLUMN(head->hash.hex, row, 6);
        COPY_COLUMN(head->outcome_hash.hex, row, 7);
        head->last_event = db_int(row, 8);
        COPY_COLUMN(head->events_hash.hex, row, 9);
        head->cut = db_int(row, 10);
    }
    return head->number > 0;
}

void record_head_put(struct journal *journal, const struct record_head *head)
{
    if (head->number == 1)
        setting_set_text(journal, "volume", head->volume);
    DB_RUN(journal, "REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
           INT(head->number), INT(head->state), INT(head->time), TEXT(head->writer),
           TEXT(head->holder), INT(head->claimed), TEXT(head->hash.hex),
           TEXT(head->outcome_hash.hex), INT(head->last_event), TEXT(head->events_hash.hex),
           ID(head->cut));
}

bool record_has_changes(struct journal *journal, const struct record_head *head)
{
    return head->last_event > DB_NUMBER(journal, "SELECT last_event FROM records WHERE number = ?",
                                        INT(head->number - 1));
}

int64_t record_last_event(struct journal *journal, enum record_state least)
{
    return DB_NUMBER(journal,
                     "SELECT last_event FROM records WHERE state >= ? ORDER BY number DESC",
                     INT(least));
}

void record_head_delete(struct journal *journal, int64_t number)
{
    if (DB_NUMBER(journal, "SELECT 1 FROM records WHERE number = ?", INT(number)))
        told_forget(journal);
    DB_RUN(journal, "DELETE FROM records WHERE number = ?", INT(number));
    record_text_put(journal, number, NULL);
}

/* What a row unpacks to at most. The first release wrote rows of this size. */
#define TEXT_PART (16 * MIB)
G_STATIC_ASSERT(PACKED_TEXT_PIECE <= TEXT_PART);

void record_text_put(struct journal *journal, int64_t number, const GPtrArray *packed)
{
    DB_RUN(journal, "DELETE FROM texts WHERE record = ?", INT(number));
    for (unsigned i = 0; packed && i < packed->len; i++)
        DB_RUN(journal, "INSERT INTO texts VALUES (?, ?, ?)", INT(number), INT(i),
               BLOB(g_bytes_get_data(packed->pdata[i], NULL), g_bytes_get_size(packed->pdata[i])));
}

GBytes *record_text_get(struct journal *journal, int64_t number)
{
    g_autoptr(GString) text = g_string_new(NULL);
    FOR_ROWS(row, journal, "SELECT body FROM texts WHERE record = ? ORDER BY part", INT(number)) {
        const char *part = sqlite3_column_blob(row, 0);
        if (!expand_bytes(part, sqlite3_column_bytes(row, 0), TEXT_PART, text))
            db_fail_damaged(journal, "its copy of a record cannot be unpacked");
    }
    return text->len ? g_string_free_to_bytes(g_steal_pointer(&text)) : NULL;
}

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
