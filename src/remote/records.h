/* The records and notes under .stagefs on a store. Needs no journal. */
#pragma once

#include "base/pool.h"
#include "journal/record.h"
#include "store/store.h"

enum note_kind { NOTE_GATHERED, NOTE_DONE };

char *records_key(int64_t number);
char *records_note_key(const struct record_head *head, enum note_kind kind);

/* Cheap where it does not. */
struct error *records_has(struct store *store, int64_t number, bool *exists);

/* A record that does not exist gives NULL. `text` may be NULL. */
struct error *records_read(struct store *store, int64_t number, struct record **record,
                           GBytes **text);

/* Whether the store itself lets only one of two writers create a record. If not, they take turns.
 */
bool records_are_exclusive(const struct store *store);

/* Creates a record whole and exclusively: the commit point. Another record under its number is
 * ERROR_CONFLICT. */
struct error *records_write(struct store *store, const struct record_head *head,
                            const struct store_source *text);

/* Fills in the record's outcomes from a note, and for NOTE_DONE its state and outcome_hash. A note
 * that is missing is ERROR_ABSENT, and one whose upload was cut short is ERROR_DAMAGED. */
struct error *records_read_note(struct store *store, struct record *record, enum note_kind kind);
struct error *records_decode_note(GBytes *text, struct record *record, enum note_kind kind);
struct error *records_write_note(struct store *store, struct record *record, enum note_kind kind);

/* Has the next flush cover a record and its notes, which a process may have written just before it
 * was killed. */
void records_flush_later(struct store *store, const struct record_head *head);

/* The mark of the writer that has taken over from a record's author. Without one, *writer is left
 * as it is; one that is cut short names nobody. */
struct error *records_read_successor(struct store *store, int64_t number, char **writer);
struct error *records_write_successor(struct store *store, int64_t number, const char *writer);

/* The highest number that a listing of the log shows, or 0. Higher ones may exist. */
struct error *records_highest(struct store *store, int64_t *number);

/* Deletes the records and notes up to and including a commit, the oldest first. */
struct error *records_prune(struct store *store, struct pool *workers, int64_t commit);

/* Adds the file's name and the way out to an error about a record or a note. */
struct error *records_blame(struct store *store, const char *key, struct error *error);

/* Uploads under a name in .stagefs, making its directory if that is missing, and checks the size.
 * What it leaves after a refusal is removed. */
struct error *put_hidden(struct store *store, const char *key, const struct store_source *source,
                         struct store_item *stored);
/* Makes or removes an empty file in .stagefs, whose name is all that it says. */
struct error *set_flag(struct store *store, const char *key, bool raised);
