/* Brings a journal up to the store's newest record. */
#include <inttypes.h>

#include "journal/operations.h"
#include "publish/internal.h"
#include "remote/checkpoint_files.h"

static struct error *read_head(struct publisher *publisher, int64_t number,
                               struct record_head *head)
{
    journal_enter(publisher->journal);
    record_head_get(publisher->journal, number, head);
    return journal_leave(publisher->journal, NULL);
}

struct proof {
    struct store *store;
    char *keys[2];
};

static struct error *look_for_proof(void *context, size_t index)
{
    const struct proof *proof = context;
    return proof->store->ops->stat(proof->store, proof->keys[index], &(struct store_item){0});
}

/* The newest record is there, and so is the note whose name tells this volume from any other. */
static struct error *confirm_by_names(struct publisher *publisher, const struct record_head *head)
{
    struct record_head done = *head;
    if (head->state != RECORD_DONE && head->number > 1)
        TRY(read_head(publisher, head->number - 1, &done));
    g_autofree char *record = records_key(head->number), *note = records_note_key(&done, NOTE_DONE);
    return pool_for(publisher->workers, 2, look_for_proof,
                    &(struct proof){publisher->store, {record, note}});
}

static struct error *confirm_record(struct publisher *publisher, const struct record_head *head)
{
    struct store *store = publisher->store;
    if (head->state == RECORD_DONE || publisher->ready) {
        AUTO_ERROR *error = confirm_by_names(publisher, head);
        if (!error_is(error, ERROR_ABSENT))
            return g_steal_pointer(&error);
    }
    g_autoptr(record_t) record = NULL;
    TRY(records_read(store, head->number, &record, NULL));
    /* Where it has been pruned, its successor tells as much. */
    g_autoptr(record_t) next = NULL;
    if (!record && head->state == RECORD_DONE)
        TRY(records_read(store, head->number + 1, &next, NULL));
    if (next && g_str_equal(next->head.previous.hex, head->hash.hex))
        return NULL;
    if (!record || !g_str_equal(record->head.hash.hex, head->hash.hex))
        return error_new(ERROR_WRONG_VOLUME,
                         "%s is not the volume that the state directory %s belongs to: commit "
                         "%" PRId64 " is %s there. Check that its disk is mounted and its address "
                         "is right; to use it as it is, or if its history has been pruned past "
                         "that commit, mount with a new state directory",
                         store->name, journal_directory(publisher->journal), head->number,
                         record ? "different" : "missing");
    if (head->state != RECORD_DONE || publisher->options.follow)
        return NULL;
    /* The store has lost the note, as a power cut there can make it. */
    journal_enter(publisher->journal);
    steps_load_outcomes(publisher->journal, head->number, record->steps);
    record_load_attempts(publisher->journal, record);
    TRY(journal_leave(publisher->journal, NULL));
    return records_write_note(store, record, NOTE_DONE);
}

struct error *confirm_volume(struct publisher *publisher)
{
    struct record_head head;
    TRY(read_head(publisher, 0, &head));
    if (head.state == RECORD_PREPARED && head.number == 1)
        return NULL;
    if (head.state == RECORD_PREPARED)
        TRY(read_head(publisher, head.number - 1, &head));
    return head.number > 0 ? confirm_record(publisher, &head) : NULL;
}

void record_move_on(struct journal *journal, struct record_head *head, enum record_state state)
{
    if (head->state == RECORD_PREPARED)
        dirty_clear_prepared(journal);
    head->state = state;
    record_head_put(journal, head);
    if (state == RECORD_DONE) {
        parked_end_retry(journal);
        operations_settle(journal);
        places_clear_busy(journal);
    }
}

struct error *load_unfinished(struct publisher *publisher, struct record **result, GBytes **body)
{
    struct journal *journal = publisher->journal;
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

static void conclude_noted(struct journal *journal, const struct record *record, size_t seq)
{
    const struct step *step = record->steps->pdata[seq];
    if (step->outcome == STEP_PENDING)
        return;
    steps_set_busy(journal, step, true);
    step_conclude(journal, record->head.number, seq, step);
    steps_set_busy(journal, step, false);
}

static bool is_unusable_note(const struct error *error)
{
    return error_is(error, ERROR_ABSENT) || error_is(error, ERROR_DAMAGED);
}

struct error *adopt_note(struct publisher *publisher, struct record *record, enum note_kind kind)
{
    g_autofree bool *pending = g_new0(bool, record->steps->len + 1);
    for (size_t seq = 0; seq < record->steps->len; seq++)
        pending[seq] = ((struct step *)record->steps->pdata[seq])->outcome == STEP_PENDING;
    AUTO_ERROR *error = records_read_note(publisher->store, record, kind);
    if (error)
        return is_unusable_note(error) ? NULL : g_steal_pointer(&error);
    journal_enter(publisher->journal);
    for (size_t seq = 0; seq < record->steps->len; seq++)
        if (pending[seq])
            conclude_noted(publisher->journal, record, seq);
    if (kind == NOTE_DONE)
        record_save_attempts(publisher->journal, record);
    record_move_on(publisher->journal, &record->head,
                   kind == NOTE_DONE ? RECORD_DONE : RECORD_GATHERED);
    return journal_leave(publisher->journal, NULL);
}

static struct error *diverged_from(struct publisher *publisher, const struct record_head *theirs,
                                   bool *diverged)
{
    *diverged = true;
    return error_new(ERROR_OTHER_WRITER,
                     "%s has written to the store since, and the state directory %s has changes "
                     "that were never published. Copy them out with `stagefs salvage`, then mount "
                     "with a new state directory",
                     theirs->holder, journal_directory(publisher->journal));
}

/* Finds out whether a record that was prepared has reached the store, or has lost its number. */
static struct error *settle_prepared(struct publisher *publisher, struct record *ours,
                                     bool *diverged)
{
    struct journal *journal = publisher->journal;
    g_autoptr(record_t) found = NULL;
    TRY(records_read(publisher->store, ours->head.number, &found, NULL));
    if (!found)
        return NULL;
    bool same = g_str_equal(found->head.hash.hex, ours->head.hash.hex);
    if (!same && ours->nodes->len + ours->steps->len > 0)
        return diverged_from(publisher, &found->head, diverged);
    if (same) {
        records_flush_later(publisher->store, &ours->head);
        TRY(store_flush(publisher->store));
    }
    journal_enter(journal);
    if (same)
        record_move_on(journal, &ours->head, RECORD_STORED);
    else
        record_head_delete(journal, ours->head.number);
    return journal_leave(journal, NULL);
}

struct download {
    struct record *record;
    GPtrArray *packed; /* its text */
    struct error *error, *note_error;
};

struct batch {
    struct publisher *publisher;
    int64_t first;
    size_t count;
    struct download *downloads;
};

static struct error *download(void *context, size_t index)
{
    const struct batch *batch = context;
    struct store *store = batch->publisher->store;
    struct download *item = &batch->downloads[index];
    g_autoptr(GBytes) text = NULL;
    item->error = records_read(store, batch->first + (int64_t)index, &item->record, &text);
    item->packed = item->record ? record_text_pack(text) : g_ptr_array_new();
    if (item->record)
        item->note_error = records_read_note(store, item->record, NOTE_DONE);
    if (item->note_error && !is_unusable_note(item->note_error))
        item->error = g_steal_pointer(&item->note_error);
    return NULL;
}

static void batch_clear(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        record_free(batch->downloads[i].record);
        g_clear_pointer(&batch->downloads[i].packed, g_ptr_array_unref);
        error_free(batch->downloads[i].error);
        error_free(batch->downloads[i].note_error);
    }
    g_free(batch->downloads);
}

/* With the journal's lock. A follower shows a commit only once all of it can be read. Until then
 * its steps tell where content may be, and which names in a listing mean nothing. */
static void expect(struct publisher *publisher, struct record *record)
{
    places_clear_busy(publisher->journal);
    record_free(publisher->expected);
    publisher->expected = record;
    content_expect_steps(publisher->content, record ? record->steps : NULL);
    for (size_t seq = 0; record && seq < record->steps->len; seq++)
        steps_set_busy(publisher->journal, record->steps->pdata[seq], true);
}

/* With the journal's lock. */
static struct error *apply(struct publisher *publisher, struct download *item,
                           const struct record_head *previous, bool *diverged)
{
    struct journal *journal = publisher->journal;
    struct record *record = item->record;
    bool empty = record->nodes->len + record->events->len + record->steps->len == 0;
    if (!empty && backlog_has_own_changes(journal, previous->last_event))
        return diverged_from(publisher, &record->head, diverged);
    if (publisher->options.follow) {
        expect(publisher, item->note_error ? g_steal_pointer(&item->record) : NULL);
        if (item->note_error)
            return NULL;
    }
    if (!empty)
        events_delete_after(journal, previous->last_event);
    record_apply(journal, record, store_has(publisher->store, STORE_FOLDS));
    for (size_t seq = 0; seq < record->steps->len; seq++)
        conclude_noted(journal, record, seq);
    record_text_put(journal, record->head.number, item->packed);
    return NULL;
}

/* Sets *more unless this was the newest record. */
static struct error *take_download(struct publisher *publisher, struct download *item, bool *more,
                                   bool *diverged)
{
    struct record_head previous;
    *more = item->record && !item->note_error;
    if (item->error || !item->record)
        return g_steal_pointer(&item->error);
    TRY(read_head(publisher, 0, &previous));
    g_autofree char *key = records_key(previous.number + 1);
    TRY(records_blame(publisher->store, key, record_check_link(item->record, &previous)));
    journal_enter(publisher->journal);
    return journal_leave(publisher->journal, apply(publisher, item, &previous, diverged));
}

static struct error *take_newer_records(struct publisher *publisher, int64_t highest,
                                        bool *diverged)
{
    for (bool more = true; more;) {
        struct record_head head;
        TRY(read_head(publisher, 0, &head));
        if (head.state != RECORD_DONE)
            break;
        __attribute__((cleanup(batch_clear))) struct batch batch = {
            publisher, head.number + 1, CLAMP(highest - head.number + 1, 1, 16), NULL};
        batch.downloads = g_new0(struct download, batch.count);
        TRY(pool_for(publisher->workers, batch.count, download, &batch));
        for (size_t i = 0; more && i < batch.count; i++)
            TRY(take_download(publisher, &batch.downloads[i], &more, diverged));
    }
    return NULL;
}

/* The log was listed before it was read, so a record beyond the last that could be read means a
 * hole in it. */
static struct error *check_complete(struct publisher *publisher, int64_t highest)
{
    struct record_head head;
    TRY(read_head(publisher, 0, &head));
    if (publisher->expected)
        head = publisher->expected->head;
    if (highest <= head.number)
        return NULL;
    g_autofree char *key = head.state == RECORD_DONE ? records_key(head.number + 1)
                                                     : records_note_key(&head, NOTE_DONE);
    return records_blame(
        publisher->store, key,
        error_new(ERROR_DAMAGED, "it is missing or incomplete, although commit %" PRId64 " exists",
                  highest));
}

/* A journal that has shown anything, even without records, is no longer new. */
static struct error *start_from_checkpoint(struct publisher *publisher)
{
    struct journal *journal = publisher->journal;
    journal_enter(journal);
    bool is_new = !record_head_get(journal, 0, &(struct record_head){0}) &&
                  !setting_number(journal, "mounted");
    int64_t at = setting_number(journal, "at");
    TRY(journal_leave(journal, NULL));
    return is_new ? checkpoint_load_newest(publisher->store, journal, at ? at : INT64_MAX) : NULL;
}

struct error *catch_up(struct publisher *publisher, bool thorough, bool *diverged)
{
    LOCKED(&publisher->catching_up);
    int64_t highest = 0;
    g_autoptr(record_t) unfinished = NULL;
    if (thorough)
        TRY(records_highest(publisher->store, &highest));
    if (highest > 0)
        TRY(start_from_checkpoint(publisher));
    TRY(confirm_volume(publisher));
    TRY(load_unfinished(publisher, &unfinished, NULL));
    if (unfinished && unfinished->head.state == RECORD_PREPARED)
        TRY(settle_prepared(publisher, unfinished, diverged));
    if (unfinished && unfinished->head.state != RECORD_PREPARED)
        TRY(adopt_note(publisher, unfinished, NOTE_DONE));
    TRY(take_newer_records(publisher, highest, diverged));
    return check_complete(publisher, highest);
}
