#include "remote/commit_state.h"

#include <inttypes.h>

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/doomed.h"
#include "journal/operations.h"

#define TO(state) (1U << (state))

static const struct {
    const char *name;
    unsigned next;
} commit_states[] = {
    [RECORD_CUT] = {"cut", TO(RECORD_PREPARED) | TO(RECORD_ABANDONED)},
    [RECORD_PREPARED] = {"staged", TO(RECORD_STORED) | TO(RECORD_ABANDONED)},
    /* Readers may already see the result, so recovery goes forward. Most commits gather nothing. */
    [RECORD_STORED] = {"recorded", TO(RECORD_GATHERED) | TO(RECORD_DONE)},
    [RECORD_GATHERED] = {"gathered", TO(RECORD_DONE)},
    [RECORD_DONE] = {"done", 0},
    [RECORD_ABANDONED] = {"abandoned", 0},
};

struct error *commit_store_move(struct journal *journal, const struct record_head *head,
                                enum record_state to)
{
    struct record_head stored;
    enum record_state from = record_head_get(journal, head->number, &stored)
                                 ? MIN(stored.state, RECORD_DONE)
                                 : RECORD_CUT;
    /* The state comes from the journal, which may be damaged, so this is no assertion. */
    if (!(commit_states[from].next & TO(to)))
        return error_new(ERROR_DAMAGED, "a commit that is %s cannot become %s",
                         commit_states[from].name, commit_states[to].name);
    if (to == RECORD_ABANDONED) {
        record_head_delete(journal, head->number);
        return NULL;
    }
    struct record_head moved = *head;
    moved.state = to;
    moved.cut = stored.number ? stored.cut : head->cut; /* a record's text does not have it */
    if (to == RECORD_STORED)
        dirty_clear(journal, moved.cut);
    record_head_put(journal, &moved);
    if (to == RECORD_DONE) {
        parked_end_retry(journal, moved.cut);
        operations_settle(journal);
        doomed_end_commit(journal);
        places_clear_busy(journal);
    }
    return NULL;
}

struct error *commit_move(struct journal *journal, struct record_head *head, enum record_state to)
{
    journal_enter(journal);
    TRY(journal_leave(journal, commit_store_move(journal, head, to)));
    head->state = to;
    return NULL;
}

struct error *commit_read_head(struct journal *journal, int64_t number, struct record_head *head)
{
    journal_enter_briefly(journal);
    record_head_get(journal, number, head);
    return journal_leave(journal, NULL);
}

struct error *commit_load_unfinished(struct journal *journal, struct record **result, GBytes **body)
{
    struct record_head head;
    *result = NULL;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    g_autoptr(GBytes) text =
        head.state == RECORD_DONE ? NULL : record_text_get(journal, head.number);
    TRY(journal_leave(journal, NULL));
    if (head.state == RECORD_DONE)
        return NULL;
    text = text ? text : g_bytes_new(NULL, 0);
    g_autoptr(record_t) record = NULL;
    TRY(error_wrap(record_decode(text, &record),
                   "the journal in %s is damaged; move it aside and mount with -o takeover. Its "
                   "copy of commit %" PRId64,
                   journal_directory(journal), head.number));
    record->head.state = head.state;
    journal_enter(journal);
    steps_load_outcomes(journal, head.number, record->steps);
    TRY(journal_leave(journal, NULL));
    *result = g_steal_pointer(&record);
    if (body)
        *body = g_steal_pointer(&text);
    return NULL;
}

struct error *commit_mark_pending_busy(struct journal *journal, const struct record *record)
{
    journal_enter(journal);
    places_clear_busy(journal);
    FOR_EACH(struct step, step, record->steps)
        if (step->outcome == STEP_PENDING)
            steps_set_busy(journal, step, true);
    return journal_leave(journal, NULL);
}

void commit_adopt_step(struct journal *journal, const struct record *record, size_t seq)
{
    const struct step *step = record->steps->pdata[seq];
    if (step->outcome == STEP_PENDING)
        return;
    steps_set_busy(journal, step, true);
    step_conclude(journal, record->head.number, seq, step);
    steps_set_busy(journal, step, false);
}

struct error *commit_adopt_note(struct journal *journal, struct store *store, struct record *record,
                                enum note_kind kind)
{
    enum record_state next = kind == NOTE_DONE ? RECORD_DONE : RECORD_GATHERED;
    g_autofree bool *pending = g_new0(bool, record->steps->len + 1);
    for (size_t seq = 0; seq < record->steps->len; seq++)
        pending[seq] = ((struct step *)record->steps->pdata[seq])->outcome == STEP_PENDING;
    AUTO_ERROR *error = records_read_note(store, record, kind);
    if (error)
        return note_is_unusable(error) ? NULL : g_steal_pointer(&error);
    journal_enter(journal);
    for (size_t seq = 0; seq < record->steps->len; seq++)
        if (pending[seq])
            commit_adopt_step(journal, record, seq);
    if (kind == NOTE_DONE)
        record_save_attempts(journal, record);
    TRY(journal_leave(journal, commit_store_move(journal, &record->head, next)));
    record->head.state = next;
    return NULL;
}
