/* How far a commit has got. The journal is the one home of that: a commit that it has no record of
 * is only cut. The publishing thread and whoever catches up call these, without the journal's lock
 * unless a function says otherwise. */
#pragma once

#include "journal/record.h"
#include "remote/records.h"

/* Stores a move, unless the table forbids it. `head` follows once that has succeeded. */
struct error *commit_move(struct journal *journal, struct record_head *head, enum record_state to);
/* The same as part of a transaction, after which the caller sets head->state. */
struct error *commit_store_move(struct journal *journal, const struct record_head *head,
                                enum record_state to);

/* As record_head_get. */
struct error *commit_read_head(struct journal *journal, int64_t number, struct record_head *head);

/* Loads the record that is not done, with the outcomes so far, or gives NULL. `text` may be NULL.
 */
struct error *commit_load_unfinished(struct journal *journal, struct record **record,
                                     GBytes **text);

/* Nobody knows whether the pending steps have run, so their paths are busy, and no others. */
struct error *commit_mark_pending_busy(struct journal *journal, const struct record *record);

/* Reads a note, if it is there and whole, and concludes the steps that it has settled. */
struct error *commit_adopt_note(struct journal *journal, struct store *store, struct record *record,
                                enum note_kind kind);
/* With the journal's lock: concludes a step that somebody else has run, if it has an outcome. */
void commit_adopt_step(struct journal *journal, const struct record *record, size_t seq);

/* Whether an error of records_read_note only says that the note has not arrived. */
static inline bool note_is_unusable(const struct error *error)
{
    return error_is(error, ERROR_ABSENT) || error_is(error, ERROR_DAMAGED);
}
