#include "remote/catch_up.h"

#include <inttypes.h>

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/damage.h"
#include "remote/checkpoint_files.h"
#include "remote/commit_state.h"
#include "remote/snapshot_flags.h"

struct catch_up {
    const struct remote *remote;
    struct journal *journal;
    struct store *store;
    struct wakeup *news;
    struct semaphore running;
    pthread_mutex_t lock;
    struct record *expected; /* is not done; changed with both of the above */
    struct stash *stash;     /* for the first run */
};

struct catch_up *catch_up_new(const struct remote *remote, struct wakeup *news, struct stash *stash)
{
    return NEW(struct catch_up, remote, remote->journal, remote->store, news,
               SEMAPHORE_INITIALIZER(1), PTHREAD_MUTEX_INITIALIZER, NULL, stash);
}

void catch_up_free(struct catch_up *self)
{
    record_free(self->expected);
    stash_free(self->stash);
    g_free(self);
}

GPtrArray *catch_up_expected_steps(struct catch_up *self)
{
    LOCKED(&self->lock);
    return self->expected ? g_ptr_array_ref(self->expected->steps) : NULL;
}

static struct error *diverged_from(const struct catch_up *self, const struct record_head *theirs,
                                   const char *own_writer)
{
    if (g_strcmp0(theirs->writer, own_writer) == 0)
        return error_new(ERROR_CLAIM_REFUSED,
                         "the state directory %s has lost commits of its own, through damage or "
                         "because it is a copy. The store has them, so its files may be newer than "
                         "those here. Run `stagefs salvage`, mount with a new state directory and "
                         "-o takeover, and copy back only what is missing",
                         journal_directory(self->journal));
    return error_new(ERROR_CLAIM_REFUSED,
                     "%s has written to the store since, and the state directory %s has changes "
                     "that were never published. Copy them out with `stagefs salvage`, then mount "
                     "with a new state directory",
                     theirs->holder, journal_directory(self->journal));
}

/* Finds out whether a record that was prepared has reached the store, or has lost its number. */
static struct error *settle_prepared(const struct catch_up *self, struct record *ours)
{
    g_autoptr(record_t) found = NULL;
    TRY(records_read(self->store, ours->head.number, &found, NULL));
    if (!found)
        return NULL;
    if (!g_str_equal(found->head.hash.hex, ours->head.hash.hex))
        return ours->nodes->len + ours->steps->len > 0
                   ? diverged_from(self, &found->head, ours->head.writer)
                   : commit_move(self->journal, &ours->head, RECORD_ABANDONED);
    records_flush_later(self->store, &ours->head);
    TRY(store_flush(self->store));
    return commit_move(self->journal, &ours->head, RECORD_STORED);
}

static bool is_done(const struct record *record)
{
    return record && record->head.state == RECORD_DONE;
}

/* With the journal's lock. A follower shows a commit only once all of it can be read. Until then
 * its steps tell where content may be, and which names in a listing mean nothing. */
static struct error *apply(const struct catch_up *self, enum role role,
                           const struct log_entry *item, const struct record_head *previous)
{
    struct journal *journal = self->journal;
    const struct record *record = item->record;
    bool empty = record->nodes->len + record->events->len + record->steps->len == 0;
    if (!empty && backlog_has_own_changes(journal, previous->last_event)) {
        g_autofree char *own_writer = setting_text(journal, "writer");
        return diverged_from(self, &record->head, own_writer);
    }
    if (role == ROLE_FOLLOWER)
        places_clear_busy(journal);
    if (role == ROLE_FOLLOWER && !is_done(record)) {
        FOR_EACH(struct step, step, record->steps)
            steps_set_busy(journal, step, true);
        return NULL;
    }
    if (!empty)
        events_delete(journal, previous->last_event, INT64_MAX);
    record_apply(journal, record, store_has(self->store, STORE_FOLDS));
    for (size_t seq = 0; seq < record->steps->len; seq++)
        commit_adopt_step(journal, record, seq);
    record_text_put(journal, record->head.number, item->packed);
    return NULL;
}

static void expect(struct catch_up *self, struct record *record)
{
    LOCKED(&self->lock);
    record_free(self->expected);
    self->expected = record;
}

/* Sets *more if a record may follow. */
static struct error *take_next(struct catch_up *self, enum role role, struct log_reader *reader,
                               bool *more)
{
    struct record_head previous;
    AUTO_LOG_ENTRY item = {0};
    TRY(commit_read_head(self->journal, 0, &previous));
    if (previous.state == RECORD_DONE)
        TRY(log_reader_take(reader, previous.number + 1, &item));
    *more = is_done(item.record);
    if (!item.record)
        return NULL;
    g_autofree char *key = records_key(previous.number + 1);
    TRY(records_blame(self->store, key, record_check_link(item.record, &previous)));
    journal_enter(self->journal);
    TRY(journal_leave(self->journal, apply(self, role, &item, &previous)));
    if (role != ROLE_FOLLOWER)
        return NULL;
    expect(self, *more ? NULL : g_steal_pointer(&item.record));
    if (*more)
        wakeup_signal(self->news);
    return NULL;
}

static struct error *take_newer_records(struct catch_up *self, enum role role, struct stash *stash,
                                        int64_t highest)
{
    g_autoptr(log_reader_t) reader =
        log_reader_new((struct log_source){self->store, .stash = stash}, highest);
    for (bool more = true; more;)
        TRY(take_next(self, role, reader, &more));
    return NULL;
}

/* The log was listed before it was read, so a record beyond the last that could be read means a
 * hole in it. */
static struct error *check_complete(const struct catch_up *self, int64_t highest)
{
    struct record_head head;
    TRY(commit_read_head(self->journal, 0, &head));
    if (self->expected)
        head = self->expected->head;
    if (highest <= head.number)
        return NULL;
    g_autofree char *key = head.state == RECORD_DONE ? records_key(head.number + 1)
                                                     : records_note_key(&head, NOTE_DONE);
    return records_blame(
        self->store, key,
        error_new(ERROR_DAMAGED, "it is missing or incomplete, although commit %" PRId64 " exists",
                  highest));
}

/* A journal that has shown anything, even without records, is no longer new. A new one belongs to
 * no volume yet, and the record after its checkpoint will vouch for that. */
static struct error *start_or_confirm(const struct catch_up *self, enum role role,
                                      struct stash **stash)
{
    struct journal *journal = self->journal;
    journal_enter(journal);
    bool is_new = !record_head_get(journal, 0, &(struct record_head){0}) &&
                  !setting_number(journal, "mounted");
    int64_t at = setting_number(journal, "at");
    TRY(journal_leave(journal, NULL));
    if (!is_new)
        return confirm_volume(self->remote, role);
    *stash = *stash ?: stash_new(journal_directory(journal));
    return checkpoint_load_newest((struct log_source){self->store, .stash = *stash}, journal,
                                  at ?: INT64_MAX);
}

struct error *catch_up_run(struct catch_up *self, enum role role, bool thorough)
{
    ACQUIRED(&self->running);
    int64_t highest = 0;
    g_autoptr(record_t) unfinished = NULL;
    g_autoptr(stash_t) stash = g_steal_pointer(&self->stash);
    if (thorough)
        TRY(records_highest(self->store, &highest));
    TRY(highest > 0 ? start_or_confirm(self, role, &stash) : confirm_volume(self->remote, role));
    TRY(commit_load_unfinished(self->journal, &unfinished, NULL));
    if (unfinished && unfinished->head.state == RECORD_PREPARED)
        TRY(settle_prepared(self, unfinished));
    if (unfinished && unfinished->head.state != RECORD_PREPARED)
        TRY(commit_adopt_note(self->journal, self->store, unfinished, NOTE_DONE));
    TRY(take_newer_records(self, role, stash, highest));
    if (thorough)
        TRY(snapshot_flags_obey(self->store, self->journal, role != ROLE_FOLLOWER));
    if (role != ROLE_FOLLOWER) {
        journal_enter(self->journal);
        damage_notify(self->journal);
        TRY(journal_leave(self->journal, NULL));
    }
    return check_complete(self, highest);
}
