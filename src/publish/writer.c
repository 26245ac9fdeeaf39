/* The writer's thread: when to commit, and what to do when that fails. */
#include "journal/clones.h"
#include "journal/modes.h"
#include "publish/fencing.h"
#include "publish/internal.h"
#include "publish/modes.h"

/* A commit waits for a pause in the changes, but not for ever. */
#define QUIET (200 * MILLISECOND)
#define LONGEST_DELAY (2 * SECOND)
/* After uploading changed files again, rest several times as long as that took. */
#define REST_FACTOR 8
#define SHORTEST_REST (3 * SECOND)
#define LONGEST_REST (600 * SECOND)
#define WARM_FOR (60 * SECOND)
#define FIRST_PARKED_RETRY (15 * SECOND)
#define LAST_PARKED_RETRY (600 * SECOND)

struct schedule {
    unsigned failures;
    int64_t failed_at, pause;
    int64_t rest_until;
    int64_t parked_at, parked_pause; /* NEVER while nothing is parked */
    int64_t tried;                   /* the latest request that a turn has taken on */
    int64_t warmed;                  /* connections were last opened ahead */
    int64_t ended;                   /* the last turn */
};

void note_problem(struct publisher *publisher, const struct error *problem)
{
    if (problem && !publisher->problem)
        publisher->problem_since = clock_wall();
    if (problem && !publisher->stopping &&
        (!publisher->problem || publisher->problem->kind != problem->kind))
        log_say(LOG_WARNING, "%s", problem->message);
    if (!problem && publisher->problem)
        log_say(LOG_NOTICE, "the store works again");
    error_free(publisher->problem);
    publisher->problem = error_copy(problem);
}

static struct error *has_work(struct publisher *publisher, bool with_parked, bool pressed,
                              bool *result)
{
    struct journal *journal = publisher->journal;
    journal_enter(journal);
    publisher->host.sweep(publisher->host.context);
    g_autoptr(GPtrArray) in_clones = pressed ? nameless_local_content(journal) : NULL;
    publisher->evacuating = in_clones && in_clones->len > 0;
    *result =
        publisher->evacuating || (with_parked ? !backlog_is_empty(journal) : dirty_any(journal));
    if (!*result) {
        g_autoptr(GPtrArray) spent = spent_places(publisher);
        if (spent->len > 0)
            dirty_mark(journal, ROOT_INO);
        else
            dirty_forget_times(journal);
        *result = spent->len > 0;
    }
    publisher->store_was_full = parked_for_space(journal);
    return journal_leave(journal, NULL);
}

static struct error *publish(struct publisher *publisher, bool with_parked, bool pressed)
{
    if (!publisher->ready)
        TRY(become_ready(publisher));
    for (int round = 0; round < 4 && (round == 0 || publisher->replan); round++) {
        bool work;
        with_parked |= publisher->replan || publisher->problem;
        publisher->replan = false;
        if (with_parked)
            g_hash_table_remove_all(publisher->refusals);
        TRY(has_work(publisher, with_parked, pressed, &work));
        if (work || pressed)
            TRY(publisher_confirm_volume(publisher, !work));
        if (work)
            TRY(commit_backlog(publisher));
        else if (pressed && !publisher->store->cancelled)
            TRY(store_make_path(publisher->store, STORE_STAGE)); /* for drafts to spill to */
    }
    TRY(mode_pass_continue(publisher));
    if (clock_steady() < publisher->sweep_due)
        return NULL;
    TRY(publisher_confirm_volume(publisher, true));
    TRY(sweep_stage(publisher));
    log_error(LOG_WARNING,
              error_wrap(sweep_history(publisher), "delete old records and checkpoints"));
    return NULL;
}

static struct error *take_turn(struct publisher *publisher, bool with_parked, bool pressed)
{
    struct error *error = publish(publisher, with_parked, pressed);
    bool again =
        error_is(error, ERROR_OTHER_WRITER) && !publisher->fence; /* who else has written? */
    if (error_is(error, ERROR_PERMANENT) && error_is(error, ERROR_STORE_FULL))
        log_error(LOG_WARNING, relieve_full_store(publisher, &again));
    if (error) {
        publisher->ready = false;
        publisher->lease.renewed = 0;
        content_allow_spill(publisher->content, false);
    }
    if (!again)
        return error;
    error_free(error);
    error = publish(publisher, with_parked, pressed);
    publisher->ready = publisher->ready && !error;
    return error;
}

static int64_t next_turn(const struct publisher *publisher, const struct schedule *schedule)
{
    if (publisher->fence)
        return NEVER;
    if (publisher->requested > schedule->tried)
        return 0;
    bool awaited = publisher->pressed || publisher->waiters > 0;
    if (schedule->failures > 0)
        return schedule->failed_at + (awaited ? MIN(schedule->pause, SECOND) : schedule->pause);
    if (!publisher->ready || mode_pass_is_running(publisher->journal))
        return 0;
    if (publisher->pressed)
        return schedule->ended + 50 * MILLISECOND;
    if (dirty_uncut(publisher->journal) >= DIRTY_MANY)
        return 0;
    if (!dirty_since(publisher->journal))
        return MIN(schedule->parked_at, publisher->sweep_due);
    int64_t quiet = MIN(dirty_latest(publisher->journal) + QUIET,
                        dirty_since(publisher->journal) + LONGEST_DELAY);
    return MAX(quiet, schedule->rest_until);
}

/* With the journal's lock. */
static void reschedule(struct publisher *publisher, struct schedule *schedule,
                       const struct error *error, int64_t began, bool with_parked)
{
    int64_t now = schedule->ended = clock_steady();
    schedule->failed_at = now;
    schedule->pause =
        clock_backoff(schedule->failures + (error_is(error, ERROR_RETRYABLE) ? 1 : 6));
    schedule->failures = error ? schedule->failures + 1 : 0;
    schedule->rest_until =
        publisher->rewrote ? now + CLAMP(REST_FACTOR * (now - began), SHORTEST_REST, LONGEST_REST)
                           : 0;
    publisher->rewrote = false;
    if (parked_count(publisher->journal) == 0) {
        schedule->parked_at = NEVER;
        schedule->parked_pause = FIRST_PARKED_RETRY;
    } else if (with_parked || schedule->parked_at == NEVER) {
        schedule->parked_at = now + schedule->parked_pause;
        schedule->parked_pause = MIN(2 * schedule->parked_pause, LAST_PARKED_RETRY);
    }
}

/* With the journal's lock, which it gives up for the turn. */
static void turn(struct publisher *publisher, struct schedule *schedule)
{
    struct journal *journal = publisher->journal;
    int64_t began = clock_steady(), request = schedule->tried = publisher->requested;
    bool with_parked =
        request > MAX(publisher->served, publisher->refused) || began >= schedule->parked_at;
    bool pressed = publisher->pressed;
    publisher->pressed = false;
    publisher->committing = true;
    error_free(journal_leave(journal, NULL));
    AUTO_ERROR *error = take_turn(publisher, with_parked, pressed);
    note_attempt(publisher, error);

    journal_enter(journal);
    publisher->committing = false;
    note_problem(publisher, error);
    reschedule(publisher, schedule, error, began, with_parked);
    if (!error)
        publisher->served = request;
    else if (!error_is(error, ERROR_RETRYABLE))
        publisher->refused = request;
    if (publisher->saw_conflict)
        publisher->host.distrust_listings(publisher->host.context);
    publisher->saw_conflict = false;
    pthread_cond_broadcast(&publisher->answered);
    publisher->host.sweep(publisher->host.context);
    log_error(LOG_WARNING, journal_leave(journal, NULL));
    log_error(LOG_WARNING, content_sweep(publisher->content));

    journal_enter(journal);
    g_autoptr(GPtrArray) spent =
        error || dirty_since(journal) ? places_new() : spent_places(publisher);
    if (spent->len > 0 && schedule->parked_at == NEVER && !publisher->left_spent)
        dirty_mark(journal, ROOT_INO);
    publisher->left_spent = spent->len > 0;
    log_error(LOG_WARNING, journal_commit(journal, NULL));
    if (!error && !publisher->stopping)
        checkpoint_if_due(publisher);
}

/* A state that has unpublished changes keeps the claim, so that nobody writes past them. */
static struct error *release_claim(struct publisher *publisher)
{
    bool work;
    if (!publisher->ready || publisher->fence)
        return NULL;
    TRY(has_work(publisher, false, false, &work));
    TRY(publisher_confirm_volume(publisher, true));
    if (work)
        TRY(commit_backlog(publisher));
    journal_enter(publisher->journal);
    bool empty = backlog_is_empty(publisher->journal);
    TRY(journal_leave(publisher->journal, NULL));
    if (!empty)
        return NULL;
    log_error(LOG_INFO, trash_close(publisher->store, publisher->writer));
    return commit_claim(publisher, false);
}

static void open_connection(void *argument)
{
    struct store *store = argument;
    error_free(store->ops->connect(store));
}

/* A login takes several round trips, which can pass while the commit still waits for its cut. On an
 * object store it would save one, and cost a request. */
static void warm_up(struct publisher *publisher, struct schedule *schedule)
{
    struct store *store = publisher->store;
    if (dirty_uncut(publisher->journal) < DIRTY_SOME || !store_has(store, STORE_DIRECTORIES) ||
        !publisher->ready ||
        (schedule->warmed && clock_steady() - MAX(schedule->warmed, schedule->ended) < WARM_FOR))
        return;
    schedule->warmed = clock_steady();
    for (unsigned i = 1; i < store->connections; i++)
        pool_submit(publisher->workers, open_connection, store, false);
}

void *writer_run(void *argument)
{
    struct publisher *publisher = argument;
    struct journal *journal = publisher->journal;
    struct schedule schedule = {.parked_pause = FIRST_PARKED_RETRY};
    journal_enter(journal);
    while (!publisher->stopping) {
        warm_up(publisher, &schedule);
        int64_t due = next_turn(publisher, &schedule);
        if (due > clock_steady())
            journal_wait(journal, &publisher->wake, due);
        else
            turn(publisher, &schedule);
    }
    error_free(journal_leave(journal, NULL));
    if (!publisher->store->cancelled)
        log_error(LOG_WARNING,
                  error_wrap(release_claim(publisher),
                             "the claim stays, so a mount with another state directory "
                             "will need -o takeover"));
    log_error(LOG_WARNING, content_sweep(publisher->content));
    publisher_thread_ends(publisher);
    return NULL;
}
