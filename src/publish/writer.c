#include "publish/writer.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/clones.h"
#include "journal/marker_globs.h"
#include "journal/modes.h"
#include "journal/queue.h"
#include "journal/reserve.h"
#include "publish/admission.h"
#include "publish/attic.h"
#include "publish/commit.h"
#include "publish/full_store.h"
#include "publish/large_move.h"
#include "publish/modes/pass.h"
#include "publish/rest.h"
#include "publish/resume.h"
#include "publish/schedule.h"
#include "remote/commit_state.h"
#include "remote/doubts.h"
#include "remote/retry.h"

#define MOST_FOLLOWUPS 3
/* After these times, a pass over the modes gives way to changes and to a sync. */
#define SHORT_SLICE (2 * SECOND)
#define LONG_SLICE (10 * SECOND)
#define WARM_FOR (60 * SECOND)

/* The commits that publish all changes up to one moment. A cycle makes one of them, so that the
 * cache is swept and the writer can be held back or stopped in between. */
struct round {
    bool is_open;
    int64_t last_cut; /* that it must get to */
    bool with_parked;
    int64_t retried_up_to; /* see struct cut_order */
    bool is_retry;         /* of parked files, as the schedule counts them */
    int followups;
};

struct writer {
    const struct publish_parts *parts;
    struct requests *requests;
    struct sweeper *sweeper;
    struct checkpointer *checkpointer;
    struct claim *claim;
    struct large_move *move;
    GHashTable *refusals; /* see staging_run */
    bool probed;          /* the store; it may have been too full for that */
    struct schedule schedule;
    struct round round;
    int64_t tried;   /* the latest request that a round has taken on */
    int64_t began;   /* the latest cycle */
    int64_t warmed;  /* when connections were last opened ahead */
    bool is_full;    /* the last cycle failed because the store is */
    char *logged;    /* the refusal that the log has last named */
    bool left_spent; /* the last cycle left unneeded files in staging or the attic */
};

static void free_error(void *error)
{
    error_free(error);
}

struct writer *writer_new(const struct publish_parts *parts, struct requests *requests,
                          struct sweeper *sweeper, struct checkpointer *checkpointer)
{
    return NEW(struct writer, parts, requests, sweeper, checkpointer,
               claim_new(parts->remote, parts->options->takeover),
               large_move_new(parts->options->commit_size),
               .refusals = g_hash_table_new_full(NULL, NULL, NULL, free_error));
}

void writer_free(struct writer *self)
{
    claim_free(self->claim);
    large_move_free(self->move);
    g_hash_table_unref(self->refusals);
    g_free(self->logged);
    g_free(self);
}

static bool take_followup(struct writer *self, enum followup followup)
{
    return atomic_fetch_and(&self->parts->progress->followups, ~followup) & followup;
}

static struct error *commit(struct writer *self, struct cut_order *order)
{
    TRY(admission_probe(self->parts, &self->probed));
    order->now = sweeper_now(self->sweeper);
    order->move = self->move;
    return commit_backlog(self->parts, self->refusals, order);
}

struct error *writer_start(struct writer *self)
{
    struct error *error = admission_claim(self->parts, self->claim, &self->probed);
    if (error_is(error, ERROR_CLAIM_REFUSED))
        tree_freeze(self->parts->tree);
    TRY(error);
    if (!sweeper_has_run(self->sweeper)) {
        /* What the recovered commit has lost is settled before anybody looks at it. */
        TRY(self->parts->progress->followups & FOLLOWUP_COMMIT
                ? commit(self, &(struct cut_order){0})
                : NULL);
        TRY(sweeper_run(self->sweeper));
    }
    remote_trust_claim(self->parts->remote);
    return NULL;
}

static struct error *find_work(struct writer *self, bool pressed, bool *work, bool *evacuate)
{
    struct journal *journal = self->parts->journal;
    journal_enter(journal);
    tree_sweep(self->parts->tree);
    marker_globs_update(journal, self->parts->options->markers);
    if (clock_steady() >= sweeper_due(self->sweeper))
        attic_mark_duplicates(journal);
    g_autoptr(GPtrArray) nameless = pressed ? content_evacuees(self->parts->content) : NULL;
    *evacuate = nameless && nameless->len > 0;
    *work =
        *evacuate || (self->round.with_parked ? !backlog_is_empty(journal) : dirty_any(journal));
    if (!*work) {
        g_autoptr(GPtrArray) spent = attic_spent_places(self->parts, sweeper_now(self->sweeper));
        *work = spent->len > 0;
        if (*work)
            commit_request(journal);
        else
            dirty_forget_times(journal);
    }
    return journal_leave(journal, NULL);
}

/* Makes the round reach up to the present. */
static struct error *extend_round(struct writer *self)
{
    struct round *round = &self->round;
    round->with_parked |= take_followup(self, FOLLOWUP_COMMIT);
    if (round->with_parked)
        g_hash_table_remove_all(self->refusals);
    journal_enter_briefly(self->parts->journal);
    round->last_cut = backlog_next_cut(self->parts->journal);
    round->retried_up_to = 0;
    round->is_open = true;
    return journal_leave(self->parts->journal, NULL);
}

static struct error *commit_next(struct writer *self, bool pressed)
{
    struct round *round = &self->round;
    struct cut_order order = {.retries_from = round->with_parked ? round->last_cut : 0,
                              .retries_after = round->retried_up_to};
    bool work;
    /* Those of shelved files are of no use. */
    if (g_hash_table_size(self->refusals) > 2 * COMMIT_SIZE)
        g_hash_table_remove_all(self->refusals);
    TRY(find_work(self, pressed, &work, &order.evacuate));
    if (work || pressed)
        TRY(remote_confirm_volume(self->parts->remote, !work));
    if (work)
        TRY(commit(self, &order));
    else if (pressed && !self->parts->store->cancelled)
        TRY(store_make_path(self->parts->store, STORE_STAGE)); /* for drafts to spill to */
    round->retried_up_to = order.retried_up_to;
    round->is_open =
        work && (order.taken < round->last_cut || order.is_part || order.retried_up_to);
    return NULL;
}

static struct error *commit_changes(struct writer *self, bool pressed)
{
    struct round *round = &self->round;
    do {
        TRY(round->is_open ? NULL : extend_round(self));
        TRY(commit_next(self, pressed));
    } while (!round->is_open && self->parts->progress->followups & FOLLOWUP_COMMIT &&
             round->followups++ < MOST_FOLLOWUPS);
    return NULL;
}

static struct error *continue_mode_pass(struct writer *self)
{
    struct journal *journal = self->parts->journal;
    for (int64_t began = clock_steady();;) {
        journal_enter(journal);
        bool running = mode_pass_is_running(journal), awaited = dirty_any(journal);
        TRY(journal_leave(journal, NULL));
        awaited |=
            content_is_pressed(self->parts->content) || requests_demand(self->requests).stopping;
        if (!running || clock_steady() - began >= (awaited ? SHORT_SLICE : LONG_SLICE))
            return NULL;
        content_note_progress(self->parts->content);
        TRY(mode_pass_continue(self->parts));
    }
}

static void pass_on_sweep(struct writer *self)
{
    if (take_followup(self, FOLLOWUP_SWEEP))
        sweeper_request(self->sweeper, false);
}

/* History that cannot be deleted holds up no commit. */
static struct error *sweep_if_due(struct writer *self)
{
    pass_on_sweep(self);
    if (clock_steady() < sweeper_due(self->sweeper))
        return NULL;
    TRY(remote_confirm_volume(self->parts->remote, true));
    TRY(sweeper_run(self->sweeper));
    struct error *error =
        error_wrap(checkpointer_prune(self->parts, claim_contested_until(self->claim)),
                   "delete old records and checkpoints");
    sweeper_conclude(self->sweeper, error);
    log_error(LOG_WARNING, error);
    return NULL;
}

/* A commit finds a missing store as a missing volume, and who waits must hear the same from both.
 */
static struct error *claim_again(struct writer *self)
{
    struct error *error = writer_start(self);
    return error_is(error, ERROR_NOT_FOUND) ? error_recode(error, ERROR_WRONG_VOLUME) : error;
}

/* Whoever waits for the store must find no late request's work there. */
static struct error *check_doubts(const struct writer *self)
{
    struct doubts *doubts = self->parts->remote->doubts;
    doubts_end_recovery(doubts);
    return doubts_check(doubts, self->round.is_retry && !self->round.is_open);
}

static struct error *publish(struct writer *self, bool pressed)
{
    TRY(remote_holds_claim(self->parts->remote) ? NULL : claim_again(self));
    TRY(commit_changes(self, pressed) ?: check_doubts(self));
    return continue_mode_pass(self) ?: sweep_if_due(self);
}

/* A deleted file must not stay for the sake of a commit for which it would make room. */
static struct error *bring_deletions_forward(struct journal *journal)
{
    journal_enter(journal);
    if (queue_holds_back_deletions(journal))
        queue_merge_all(journal);
    return journal_leave(journal, NULL);
}

static bool says_full(const struct error *error)
{
    return error_is(error, ERROR_PERMANENT) && error_is(error, ERROR_STORE_FULL);
}

/* What an unfinished commit has moved into staging would look like waste. */
static struct error *sweep_full_store(struct writer *self, bool *relieved)
{
    struct record_head head;
    log_error(LOG_INFO, resume_clear_abandoned(self->parts, false));
    TRY(commit_read_head(self->parts->journal, 0, &head));
    if (head.state != RECORD_PREPARED && head.state != RECORD_DONE)
        return NULL;
    *relieved |= clock_steady() >= sweeper_due(self->sweeper);
    return sweep_if_due(self);
}

/* Tries once more where the first failure has shown the way. */
static struct error *publish_or_recover(struct writer *self, bool pressed)
{
    AUTO_ERROR *error = publish(self, pressed);
    if (!error)
        return NULL;
    bool again = error_is(error, ERROR_OTHER_WRITER); /* who has written? */
    if (says_full(error)) {
        log_error(LOG_WARNING, sweep_full_store(self, &again));
        log_error(LOG_WARNING,
                  bring_deletions_forward(self->parts->journal)
                      ?: relieve_full_store(self->parts, sweeper_now(self->sweeper), &again));
    }
    self->round.is_open = false;
    remote_doubt_claim(self->parts->remote);
    if (!again)
        return g_steal_pointer(&error);
    struct error *second = publish(self, pressed);
    if (second)
        remote_doubt_claim(self->parts->remote);
    return second;
}

/* The pieces of a large file are spent only once its commit is done, and take another. Whoever
 * waits for the store should find the file stored once, but not wait for later changes on that
 * account. */
static struct error *remove_spent_pieces(struct writer *self)
{
    struct journal *journal = self->parts->journal;
    bool any = false;
    journal_enter(journal);
    g_autoptr(GPtrArray) spent = self->left_spent || !backlog_is_empty(journal)
                                     ? places_new()
                                     : attic_spent_places(self->parts, sweeper_now(self->sweeper));
    TRY(journal_leave(journal, NULL));
    FOR_EACH(struct place, place, spent)
        any |= path_within(place->path, STORE_STAGE);
    struct error *error = any ? commit_changes(self, false) : NULL;
    if (error)
        remote_doubt_claim(self->parts->remote);
    return error;
}

/* With the journal's lock. Parked files are tried again and again, so only news is logged. */
static void log_refusal(struct writer *self, bool any_parked)
{
    g_autoptr(GPtrArray) parked = any_parked ? parked_list(self->parts->journal, 1) : NULL;
    const struct parked *first = parked && parked->len ? parked->pdata[0] : NULL;
    g_autofree char *before = g_steal_pointer(&self->logged);
    if (first)
        self->logged = g_strdup_printf("the store refused /%s: %s", first->path, first->cause);
    if (first && g_strcmp0(before, self->logged) != 0)
        log_say(LOG_WARNING, "%s", self->logged);
}

/* Whoever gets the answer must find the tree as the cycle has left it. */
static struct error *settle_tree(struct writer *self, bool *any_parked)
{
    if (take_followup(self, FOLLOWUP_RELIST))
        listings_distrust_all(self->parts->listings);
    journal_enter(self->parts->journal);
    tree_sweep(self->parts->tree);
    *any_parked = parked_any(self->parts->journal);
    log_refusal(self, *any_parked);
    return journal_leave(self->parts->journal, NULL);
}

/* What a commit has made unnecessary takes another, but only one: the store may refuse it. */
static struct error *plan_removal_of_spent(struct writer *self)
{
    struct journal *journal = self->parts->journal;
    journal_enter(journal);
    g_autoptr(GPtrArray) spent = dirty_since(journal)
                                     ? places_new()
                                     : attic_spent_places(self->parts, sweeper_now(self->sweeper));
    if (spent->len > 0 && self->schedule.parked_at == NEVER && !self->left_spent)
        commit_request(journal);
    TRY(journal_leave(journal, NULL));
    self->left_spent = spent->len > 0;
    return NULL;
}

/* While the store takes nothing, only replaced content can make room for a writer. */
static struct error *release_replaced_content(const struct publish_parts *parts, bool pressed)
{
    int64_t wanted = content_usage(parts->content).used / 8 + 1;
    journal_enter(parts->journal);
    if (queue_newest(parts->journal).number && (pressed || !reserve_is_whole(parts->journal)))
        queue_release_content(parts->journal, wanted);
    return journal_leave(parts->journal, NULL);
}

static void begin_round(struct writer *self, struct demand demand)
{
    bool tries_parked = demand.unanswered || clock_steady() >= self->schedule.parked_at;
    self->round =
        (struct round){.with_parked = tries_parked || demand.has_problem, .is_retry = tries_parked};
    self->tried = demand.latest;
}

/* Requests that came during a round are served by the next, but share its failure. */
static void answer(struct writer *self, struct demand demand, const struct error *error)
{
    self->tried = error ? demand.latest : self->tried;
    requests_answer(self->requests, self->round.is_open ? 0 : self->tried, error,
                    !error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_LOGIN_REFUSED));
}

/* Each failure makes the commit's note longer, and that must fit into a full store too. */
static void note_failure(struct writer *self, struct error *error)
{
    if (error && !error_is(error, ERROR_NOT_WANTED))
        content_note_setback(self->parts->content);
    if (!self->is_full || !says_full(error))
        retry_note_failure(self->parts->remote, error);
    self->is_full = says_full(error);
    if (self->is_full)
        error_reword(error, "%s (" FULL_STORE_REMEDY ")", error->message);
}

static void run_cycle(struct writer *self, struct demand demand)
{
    requests_move(self->requests, WRITER_PUBLISHING);
    struct cycle_result result = {.any_parked = true};
    self->began = clock_steady();
    if (!self->round.is_open)
        begin_round(self, demand);
    bool pressed = content_take_pressure(self->parts->content);
    AUTO_ERROR *error = publish_or_recover(self, pressed);
    self->round.is_open &= !error;
    result.tried_parked = self->round.is_retry && !self->round.is_open;
    note_failure(self, error);
    if (!error && demand.unanswered)
        log_error(LOG_INFO, remove_spent_pieces(self));
    pass_on_sweep(self);
    log_error(LOG_WARNING, settle_tree(self, &result.any_parked));
    result.ended = clock_steady();
    result.error = error;
    schedule_update(&self->schedule, &result);
    answer(self, demand, error);

    if (error)
        log_error(LOG_WARNING, release_replaced_content(self->parts, pressed));
    log_error(LOG_WARNING, content_sweep(self->parts->content));
    self->left_spent &= !error;
    if (!error)
        log_error(LOG_WARNING, plan_removal_of_spent(self));
    if (!error && !requests_demand(self->requests).stopping)
        log_error(LOG_WARNING, checkpointer_start_if_due(self->checkpointer));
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
    if (dirty < DIRTY_SOME || !store_has(self->parts->store, STORE_DIRECTORIES) ||
        !remote_holds_claim(self->parts->remote) ||
        (self->warmed && clock_steady() - MAX(self->warmed, self->schedule.ended) < WARM_FOR))
        return;
    self->warmed = clock_steady();
    for (unsigned i = 1; i < self->parts->store->connections; i++)
        pool_submit(self->parts->remote->workers, open_connection, self->parts->store, false);
}

/* Where the journal fails, a cycle finds that out too, and answers with it. */
static int64_t next_cycle(struct writer *self, struct demand demand)
{
    struct journal *journal = self->parts->journal;
    if (demand.state == WRITER_FENCED)
        return NEVER;
    journal_enter_briefly(journal);
    bool has_queue = queue_newest(journal).number;
    struct workload workload = {
        dirty_uncut(journal),
        dirty_since(journal),
        dirty_latest(journal),
        MIN(sweeper_due(self->sweeper), doubts_due(self->parts->remote->doubts)),
        has_queue ? 0 : rest_until(self->parts->rest, journal, clock_steady()),
        demand.awaited,
        content_is_pressed(self->parts->content),
        has_queue,
        mode_pass_is_running(journal)};
    AUTO_ERROR *error = journal_leave(journal, NULL);
    workload.urgent |= error || !remote_holds_claim(self->parts->remote);
    warm_up(self, workload.dirty);
    /* Any change may be a deletion that makes room, and only the first of them wakes the writer. */
    workload.awaited |= self->is_full && workload.last_change > self->began;
    int64_t due = self->round.is_open || demand.latest > self->tried
                      ? 0
                      : schedule_next(&self->schedule, &workload);
    return self->is_full ? MIN(due, clock_steady() + SECOND) : due;
}

static struct error *release(struct writer *self)
{
    requests_move(self->requests, WRITER_RELEASING);
    self->round = (struct round){0};
    TRY(extend_round(self) ?: remote_confirm_volume(self->parts->remote, true));
    while (self->round.is_open)
        TRY(commit_next(self, false));
    return admission_release(self->parts);
}

void writer_run(struct writer *self)
{
    for (struct demand demand; !(demand = requests_demand(self->requests)).stopping;) {
        int64_t due = next_cycle(self, demand);
        if (due > clock_steady())
            wakeup_wait(remote_wakeup(self->parts->remote), due);
        else
            run_cycle(self, demand);
    }
    if (!self->parts->store->cancelled && remote_holds_claim(self->parts->remote))
        log_error(LOG_WARNING,
                  error_wrap(release(self), "the claim stays, so a mount with another state "
                                            "directory will need -o takeover"));

    log_error(LOG_WARNING, content_sweep(self->parts->content));
}
