#include "publish/writer.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/clones.h"
#include "journal/modes.h"
#include "publish/admission.h"
#include "publish/full_store.h"
#include "publish/modes/pass.h"
#include "publish/schedule.h"
#include "remote/retry.h"

#define MOST_COMMITS_IN_CYCLE 4
/* After these times, a pass over the modes gives way to changes and to a sync. */
#define SHORT_SLICE (2 * SECOND)
#define LONG_SLICE (10 * SECOND)
#define WARM_FOR (60 * SECOND)

struct writer {
    struct writer_parts parts;
    struct remote *remote;
    struct journal *journal;
    struct store *store;
    struct committer *committer;
    struct admission *admission;
    atomic_uint followups;
    struct schedule schedule;
    int64_t tried;   /* the latest request that a cycle has taken on */
    int64_t warmed;  /* when connections were last opened ahead */
    bool left_spent; /* the last cycle left unneeded files in staging or the attic */
};

/* Why a cycle runs, besides the dirty inodes. */
struct cycle {
    bool with_parked, pressed;
};

struct writer *writer_new(const struct writer_parts *parts)
{
    struct writer *self = NEW(struct writer, *parts, parts->remote, remote_journal(parts->remote),
                              .store = remote_store(parts->remote));
    struct cutter cutter = {parts->tree, parts->listings, parts->expiry, parts->options};
    self->committer = committer_new(self->remote, parts->content, parts->uploader, cutter,
                                    &self->followups, parts->counts);
    self->admission = admission_new(self->remote, self->committer, parts->options);
    return self;
}

void writer_free(struct writer *self)
{
    admission_free(self->admission);
    committer_free(self->committer);
    g_free(self);
}

static bool take_followup(struct writer *self, enum followup followup)
{
    return atomic_fetch_and(&self->followups, ~followup) & followup;
}

static bool is_fenced(const struct writer *self)
{
    return writer_state(self->parts.machine) == WRITER_FENCED;
}

static void fence(struct writer *self, const struct error *cause)
{
    tree_freeze(self->parts.tree);
    writer_move(self->parts.machine, WRITER_FENCED);
    requests_fence(self->parts.requests, cause);
}

static struct error *commit(struct writer *self, bool evacuate)
{
    return admission_probe(self->admission) ?: commit_backlog(self->committer, evacuate);
}

struct error *writer_start(struct writer *self)
{
    bool fenced = false;
    struct error *error = admission_claim(self->admission, &fenced);
    if (fenced)
        fence(self, error);
    TRY(error);
    if (!sweeper_has_run(self->parts.sweeper)) {
        /* What the recovered commit has lost is settled before anybody looks at it. */
        TRY(self->followups & FOLLOWUP_COMMIT ? commit(self, false) : NULL);
        TRY(sweeper_run(self->parts.sweeper));
    }
    remote_trust_claim(self->remote);
    return NULL;
}

static struct error *find_work(struct writer *self, struct cycle cycle, bool *work, bool *evacuate)
{
    struct journal *journal = self->journal;
    journal_enter(journal);
    tree_sweep(self->parts.tree);
    if (clock_steady() >= sweeper_due(self->parts.sweeper))
        attic_mark_duplicates(journal);
    g_autoptr(GPtrArray) nameless = cycle.pressed ? nameless_local_content(journal) : NULL;
    *evacuate = nameless && nameless->len > 0;
    *work = *evacuate || (cycle.with_parked ? !backlog_is_empty(journal) : dirty_any(journal));
    if (!*work) {
        g_autoptr(GPtrArray) spent = expiry_spent_places(self->parts.expiry);
        *work = spent->len > 0;
        if (*work)
            commit_request(journal);
        else
            dirty_forget_times(journal);
    }
    return journal_leave(journal, NULL);
}

static struct error *commit_changes(struct writer *self, struct cycle cycle)
{
    for (int round = 0; round < MOST_COMMITS_IN_CYCLE; round++) {
        bool work, evacuate, again = take_followup(self, FOLLOWUP_COMMIT);
        if (round > 0 && !again)
            break;
        cycle.with_parked |= again;
        if (cycle.with_parked)
            committer_forget_refusals(self->committer);
        TRY(find_work(self, cycle, &work, &evacuate));
        if (work || cycle.pressed)
            TRY(remote_confirm_volume(self->remote, !work));
        if (work)
            TRY(commit(self, evacuate));
        else if (cycle.pressed && !self->store->cancelled)
            TRY(store_make_path(self->store, STORE_STAGE)); /* for drafts to spill to */
    }
    return NULL;
}

static struct error *continue_mode_pass(struct writer *self)
{
    for (int64_t began = clock_steady();;) {
        journal_enter(self->journal);
        bool running = mode_pass_is_running(self->journal), awaited = dirty_any(self->journal);
        TRY(journal_leave(self->journal, NULL));
        awaited |= content_is_pressed(self->parts.content) ||
                   requests_demand(self->parts.requests).stopping;
        if (!running || clock_steady() - began >= (awaited ? SHORT_SLICE : LONG_SLICE))
            return NULL;
        content_note_progress(self->parts.content);
        TRY(mode_pass_continue(self->remote));
    }
}

static void pass_on_sweep(struct writer *self)
{
    if (take_followup(self, FOLLOWUP_SWEEP))
        sweeper_request(self->parts.sweeper, false);
}

/* History that cannot be deleted holds up no commit. */
static struct error *sweep_if_due(struct writer *self)
{
    pass_on_sweep(self);
    if (clock_steady() < sweeper_due(self->parts.sweeper))
        return NULL;
    TRY(remote_confirm_volume(self->remote, true));
    TRY(sweeper_run(self->parts.sweeper));
    struct error *error = error_wrap(
        checkpointer_prune(self->parts.checkpointer, admission_contested_until(self->admission)),
        "delete old records and checkpoints");
    sweeper_note_failure(self->parts.sweeper, error);
    log_error(LOG_WARNING, error);
    return NULL;
}

static struct error *publish(struct writer *self, struct cycle cycle)
{
    TRY(remote_holds_claim(self->remote) ? NULL : writer_start(self));
    return commit_changes(self, cycle) ?: continue_mode_pass(self) ?: sweep_if_due(self);
}

static struct error *make_room_on_store(struct writer *self, bool *relieved)
{
    journal_enter(self->journal);
    tree_sweep(self->parts.tree);
    TRY(journal_leave(self->journal, NULL));
    return relieve_full_store(self->remote, self->parts.content, self->parts.options,
                              &self->followups, relieved);
}

/* Tries once more where the first failure has shown the way. */
static struct error *publish_or_recover(struct writer *self, struct cycle cycle)
{
    AUTO_ERROR *error = publish(self, cycle);
    if (!error)
        return NULL;
    bool again = error_is(error, ERROR_OTHER_WRITER) && !is_fenced(self); /* who has written? */
    if (error_is(error, ERROR_PERMANENT) && error_is(error, ERROR_STORE_FULL))
        log_error(LOG_WARNING, make_room_on_store(self, &again));
    remote_doubt_claim(self->remote);
    if (!again)
        return g_steal_pointer(&error);
    struct error *second = publish(self, cycle);
    if (second)
        remote_doubt_claim(self->remote);
    return second;
}

/* Whoever gets the answer must find the tree as the cycle has left it. */
static struct error *settle_tree(struct writer *self, bool *any_parked)
{
    if (take_followup(self, FOLLOWUP_RELIST))
        listings_distrust_all(self->parts.listings);
    journal_enter(self->journal);
    tree_sweep(self->parts.tree);
    *any_parked = parked_count(self->journal) > 0;
    return journal_leave(self->journal, NULL);
}

/* What a commit has made unnecessary takes another, but only one: the store may refuse it. */
static struct error *plan_removal_of_spent(struct writer *self)
{
    journal_enter(self->journal);
    g_autoptr(GPtrArray) spent =
        dirty_since(self->journal) ? places_new() : expiry_spent_places(self->parts.expiry);
    if (spent->len > 0 && self->schedule.parked_at == NEVER && !self->left_spent)
        commit_request(self->journal);
    TRY(journal_leave(self->journal, NULL));
    self->left_spent = spent->len > 0;
    return NULL;
}

static void run_cycle(struct writer *self, struct demand demand)
{
    writer_move(self->parts.machine, WRITER_PUBLISHING);
    struct cycle_result result = {.began = clock_steady(), .any_parked = true};
    result.tried_parked = demand.unanswered || result.began >= self->schedule.parked_at;
    self->tried = demand.latest;
    AUTO_ERROR *error =
        publish_or_recover(self, (struct cycle){result.tried_parked || demand.has_problem,
                                                content_take_pressure(self->parts.content)});
    retry_note_failure(self->remote, error);
    pass_on_sweep(self);
    log_error(LOG_WARNING, settle_tree(self, &result.any_parked));
    result.ended = clock_steady();
    result.error = error;
    result.rewrote = take_followup(self, FOLLOWUP_REST);
    schedule_update(&self->schedule, &result);
    if (!is_fenced(self))
        writer_move(self->parts.machine, WRITER_IDLE);
    requests_answer(self->parts.requests, demand.latest, error, !error_is(error, ERROR_RETRYABLE));

    log_error(LOG_WARNING, content_sweep(self->parts.content));
    self->left_spent &= !error;
    if (!error)
        log_error(LOG_WARNING, plan_removal_of_spent(self));
    if (!error && !requests_demand(self->parts.requests).stopping)
        log_error(LOG_WARNING, checkpointer_start_if_due(self->parts.checkpointer));
}

static void open_connection(void *argument)
{
    struct store *store = argument;
    error_free(store->ops->connect(store));
}

/* A login takes several round trips, which can pass while the commit still waits for its cut. On an
 * object store it would save one, and cost a request. */
static void warm_up(struct writer *self, int64_t dirty)
{
    if (dirty < DIRTY_SOME || !store_has(self->store, STORE_DIRECTORIES) ||
        !remote_holds_claim(self->remote) ||
        (self->warmed && clock_steady() - MAX(self->warmed, self->schedule.ended) < WARM_FOR))
        return;
    self->warmed = clock_steady();
    for (unsigned i = 1; i < self->store->connections; i++)
        pool_submit(remote_workers(self->remote), open_connection, self->store, false);
}

/* Where the journal fails, a cycle finds that out too, and answers with it. */
static int64_t next_cycle(struct writer *self, struct demand demand)
{
    if (is_fenced(self))
        return NEVER;
    journal_enter(self->journal);
    struct workload workload = {dirty_uncut(self->journal),
                                dirty_since(self->journal),
                                dirty_latest(self->journal),
                                sweeper_due(self->parts.sweeper),
                                demand.awaited,
                                content_is_pressed(self->parts.content),
                                mode_pass_is_running(self->journal)};
    AUTO_ERROR *error = journal_leave(self->journal, NULL);
    workload.urgent |= error || !remote_holds_claim(self->remote);
    warm_up(self, workload.dirty);
    return demand.latest > self->tried ? 0 : schedule_next(&self->schedule, &workload);
}

static struct error *release(struct writer *self)
{
    bool work, evacuate;
    writer_move(self->parts.machine, WRITER_RELEASING);
    TRY(find_work(self, (struct cycle){0}, &work, &evacuate));
    TRY(remote_confirm_volume(self->remote, true));
    TRY(work ? commit(self, false) : NULL);
    return admission_release(self->admission);
}

void writer_run(struct writer *self)
{
    if (!is_fenced(self))
        writer_move(self->parts.machine, WRITER_IDLE);
    for (struct demand demand; !(demand = requests_demand(self->parts.requests)).stopping;) {
        int64_t due = next_cycle(self, demand);
        if (due > clock_steady())
            wakeup_wait(remote_wakeup(self->remote), due);
        else
            run_cycle(self, demand);
    }
    if (!self->store->cancelled && remote_holds_claim(self->remote))
        log_error(LOG_WARNING,
                  error_wrap(release(self), "the claim stays, so a mount with another state "
                                            "directory will need -o takeover"));
    writer_move(self->parts.machine, WRITER_STOPPED);
    log_error(LOG_WARNING, content_sweep(self->parts.content));
}
