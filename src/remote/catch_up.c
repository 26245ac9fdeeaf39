#include "remote/catch_up.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/damage.h"
#include "journal/doubts.h"
#include "remote/checkpoint_files.h"
#include "remote/commit_state.h"
#include "remote/gate.h"
#include "remote/replaced.h"
#include "remote/snapshot_flags.h"

/* For the kernel to open a file again. That takes it no time, unless the machine is overloaded. */
#define LONGEST_PAUSE (5 * SECOND)
/* A commit whose file has arrived is about to be done. The waits for that double. */
#define FIRST_WAIT (2 * MILLISECOND)
#define LAST_WAIT (512 * MILLISECOND)

struct catch_up {
    const struct remote *remote;
    struct journal *journal;
    struct store *store;
    struct wakeup *news;
    struct replaced *replaced;
    struct gate gate;
    pthread_mutex_t lock;
    struct record *expected; /* is not done; changed with both of the above */
    struct stash *stash;     /* for the first run */
    atomic_ullong passes;    /* that were to go to the end of the log */
    uint64_t last_good_pass;
    bool has_read_log;
};

/* One pass over the log. */
struct pass {
    enum role role;
    bool thorough;
    /* If there is a key, it ends once that has content with this hash, and sets the version. */
    const char *key;
    struct sha256 sha256;
    int64_t version;
};

struct catch_up *catch_up_new(const struct remote *remote, struct wakeup *news, struct stash *stash)
{
    return NEW(struct catch_up, remote, remote->journal, remote->store, news, replaced_new(),
               GATE_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, .stash = stash);
}

void catch_up_free(struct catch_up *self)
{
    record_free(self->expected);
    stash_free(self->stash);
    replaced_free(self->replaced);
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

/* A restart takes the paths of all steps for busy. But no step runs before its record is on the
 * store, and files must stay readable for as long as the store does not take that. */
static struct error *free_paths(struct journal *journal)
{
    journal_enter(journal);
    places_clear_busy(journal);
    return journal_leave(journal, NULL);
}

/* Finds out whether a record that was prepared has reached the store, or has lost its number. */
static struct error *settle_prepared(const struct catch_up *self, struct record *ours)
{
    g_autoptr(record_t) found = NULL;
    TRY(records_read(self->store, ours->head.number, &found, NULL));
    if (!found)
        return free_paths(self->journal);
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
    doubted_forget_all(journal);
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
static struct error *take_next(struct catch_up *self, const struct pass *pass,
                               struct log_reader *reader, bool *more)
{
    enum role role = pass->role;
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
    if (role == ROLE_FOLLOWER && *more)
        replaced_note(self->replaced, item.record,
                      pass->thorough ? item.record->head.time : clock_wall());
    journal_enter(self->journal);
    TRY(journal_leave(self->journal, apply(self, role, &item, &previous)));
    if (role != ROLE_FOLLOWER)
        return NULL;
    expect(self, *more ? NULL : g_steal_pointer(&item.record));
    if (*more)
        wakeup_signal(self->news);
    return NULL;
}

static struct error *look_for_goal(struct journal *journal, struct pass *pass)
{
    struct version version;
    if (!pass->key)
        return NULL;
    journal_enter_briefly(journal);
    g_autoptr(place_t) place = place_get(journal, pass->key);
    bool is_there = place && version_get(journal, place->version, &version) &&
                    g_str_equal(version.sha256.hex, pass->sha256.hex);
    TRY(journal_leave(journal, NULL));
    pass->version = is_there ? version.id : 0;
    return NULL;
}

static struct error *take_newer_records(struct catch_up *self, struct pass *pass,
                                        struct stash *stash, int64_t highest)
{
    g_autoptr(log_reader_t) reader =
        log_reader_new((struct log_source){self->store, .stash = stash}, highest);
    for (bool more = true; more;) {
        TRY(look_for_goal(self->journal, pass));
        if (pass->version)
            break;
        TRY(take_next(self, pass, reader, &more));
    }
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

struct error *catch_up_tell_keys(const struct catch_up *self)
{
    if (!self->store->ops->expect_keys)
        return NULL;
    journal_enter(self->journal);
    bool has_records = record_head_get(self->journal, 0, &(struct record_head){0});
    g_autoptr(GPtrArray) keys =
        has_records ? places_sample_beyond_ascii(self->journal) : g_ptr_array_new();
    TRY(journal_leave(self->journal, NULL));
    self->store->ops->expect_keys(self->store, keys);
    return NULL;
}

static struct error *make_pass(struct catch_up *self, struct pass *pass)
{
    enum role role = pass->role;
    int64_t highest = 0;
    g_autoptr(record_t) unfinished = NULL;
    g_autoptr(stash_t) stash = g_steal_pointer(&self->stash);
    if (pass->thorough)
        TRY(records_highest(self->store, &highest));
    TRY(highest > 0 ? start_or_confirm(self, role, &stash) : confirm_volume(self->remote, role));
    TRY(commit_load_unfinished(self->journal, &unfinished, NULL));
    if (unfinished && unfinished->head.state == RECORD_PREPARED)
        TRY(settle_prepared(self, unfinished));
    if (unfinished && unfinished->head.state != RECORD_PREPARED)
        TRY(commit_adopt_note(self->journal, self->store, unfinished, NOTE_DONE));
    TRY(take_newer_records(self, pass, stash, highest));
    if (!self->has_read_log)
        TRY(catch_up_tell_keys(self));
    self->has_read_log = true;
    if (pass->thorough)
        TRY(snapshot_flags_obey(self->store, self->journal, role != ROLE_FOLLOWER));
    if (role != ROLE_FOLLOWER) {
        journal_enter(self->journal);
        damage_notify(self->journal);
        TRY(journal_leave(self->journal, NULL));
    }
    return check_complete(self, highest);
}

/* To a follower, a pass that has begun since it asked is as good as one of its own. */
struct error *catch_up_run(struct catch_up *self, enum role role, bool thorough)
{
    uint64_t earlier = self->passes;
    struct error *error = NULL;
    gate_enter(&self->gate);
    if (role != ROLE_FOLLOWER || thorough || self->last_good_pass <= earlier) {
        uint64_t number = ++self->passes;
        error = make_pass(self, &(struct pass){role, .thorough = thorough});
        self->last_good_pass = error ? self->last_good_pass : number;
    }
    gate_leave(&self->gate);
    return error;
}

static struct error *find_download(struct catch_up *self, const char *key, int64_t limit,
                                   GBytes **bytes, int64_t *version)
{
    struct error *error = store_get_bytes(self->store, key, limit, bytes);
    if (error) {
        log_error(LOG_DEBUG, error);
        return make_pass(self, &(struct pass){.role = ROLE_FOLLOWER});
    }
    struct pass pass = {ROLE_FOLLOWER, .key = key,
                        .sha256 =
                            sha256_of(g_bytes_get_data(*bytes, NULL), g_bytes_get_size(*bytes))};
    TRY(make_pass(self, &pass));
    for (int64_t wait = FIRST_WAIT; !pass.version && self->expected && wait <= LAST_WAIT;
         wait *= 2) {
        clock_sleep(wait);
        TRY(make_pass(self, &pass));
    }
    *version = pass.version;
    return NULL;
}

struct error *catch_up_pause_at_download(struct catch_up *self, uint32_t caller, const char *key,
                                         int64_t limit, GBytes **bytes, int64_t *version)
{
    *version = 0;
    gate_enter(&self->gate);
    struct error *error = find_download(self, key, limit, bytes, version);
    if (*version)
        gate_keep_shut(&self->gate, caller, LONGEST_PAUSE);
    else
        gate_leave(&self->gate);
    return error;
}

void catch_up_pause(struct catch_up *self, uint32_t caller)
{
    gate_enter(&self->gate);
    gate_keep_shut(&self->gate, caller, LONGEST_PAUSE);
}

void catch_up_resume(struct catch_up *self, uint32_t caller)
{
    gate_reopen(&self->gate, caller);
}

bool catch_up_is_paused(const struct catch_up *self)
{
    return gate_is_kept_shut(&self->gate);
}

struct replaced *catch_up_replaced(const struct catch_up *self)
{
    return self->replaced;
}
