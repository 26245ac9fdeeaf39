#include "publish/steps/run.h"

#include "base/scope.h"
#include "journal/waiting.h"
#include "plan/obstacles.h"
#include "publish/modes/modes.h"
#include "publish/steps/copies.h"
#include "publish/steps/lasting.h"
#include "publish/steps/survivors.h"
#include "publish/steps/targets.h"
#include "publish/write_group.h"
#include "remote/commit_state.h"
#include "remote/doubts.h"
#include "remote/retry.h"

#define MARKED_AT_ONCE 32
#define BULKS_AT_ONCE 8
/* A deletion that is sent later than this after its check could meet an outside writer's file. */
#define CHECK_LASTS SECOND

/* One attempt at a commit. */
struct run {
    const struct publish_parts *parts;
    struct record *record;
    struct step **steps;
    bool fresh;
    struct execution execution;
    struct obstacles *obstacles;
    bool knows_transactions;    /* the obstacles do */
    GHashTable *checked_scopes; /* see copies.h */
    struct write_group *conclusions;
};

/* Steps that may run at once. */
struct wave {
    struct run *run;
    size_t first, count;
    atomic_size_t busy; /* so many have been marked; it grows under the journal's lock */
    atomic_bool paused; /* a step has needed another attempt */
};

/* What a listing has found in place of the step's source since the cut. The step leaves that file
 * alone, and the mount may have built on it. */
static struct place *find_newcomer(struct journal *journal, const struct step *step)
{
    if (!step->from || step->from->kind != PLACE_FILE || path_is_hidden(step->from->path))
        return NULL;
    g_autoptr(place_t) place = place_get(journal, step->from->path);
    return place && place->kind == PLACE_FILE && place->version != step->from->version
               ? g_steal_pointer(&place)
               : NULL;
}

/* With the journal's lock. A step whose outcome a crash keeps from the journal finds it again. */
static void write_conclusion(void *context, void *item)
{
    const struct run *run = context;
    struct journal *journal = run->parts->journal;
    size_t seq = GPOINTER_TO_SIZE(item);
    g_autoptr(place_t) newcomer = find_newcomer(journal, run->steps[seq]);
    step_conclude(journal, run->record->head.number, seq, run->steps[seq]);
    if (newcomer)
        place_put(journal, newcomer);
    steps_set_busy(journal, run->steps[seq], false);
}

static struct error *conclude(const struct run *run, size_t seq)
{
    run->parts->progress->steps_done++;
    content_note_progress(run->parts->content);
    return write_group_add(run->conclusions, KEY(seq));
}

/* Takes the error of the last attempt at a step. */
static struct error *judge(const struct run *run, size_t seq, struct error *error)
{
    struct step *step = run->steps[seq];
    if (error_is(error, ERROR_RETRYABLE))
        return error_about(error, "publish", step_path(step));
    if (error) {
        step_reset(step);
        step_park(step, error);
    }
    return step->outcome == STEP_PENDING ? NULL : conclude(run, seq);
}

static struct error *execute(struct wave *wave, struct step *step)
{
    const struct run *run = wave->run;
    bool renames = store_has(run->parts->store, STORE_DIRECTORIES);
    struct retry retry = {run->parts->remote, .kind = RETRY_UNDER_LEASE};
    while (retry_next(&retry)) {
        bool retried = retry.attempts > 1;
        struct attempt attempt = {run->parts, &run->execution, step, run->fresh && !retried,
                                  retried};
        step_reset(step);
        retry.error = renames ? rename_executor_run(&attempt) : object_executor_run(&attempt);
        if (!retried)
            lasting_single_out(&attempt, &retry.error);
    }
    if (retry.attempts > 1)
        wave->paused = true;
    return retry.error;
}

/* A power cut at the store may have undone a step that was not flushed yet. */
static struct error *repeat_step(struct wave *wave, const struct step *step)
{
    if (step->outcome != STEP_DONE || !wave->run->parts->store->ops->flush)
        return NULL;
    struct step copy = *step;
    copy.stamp = copy.checked = copy.cause = NULL;
    AUTO_ERROR *error = execute(wave, &copy);
    step_reset(&copy);
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}

/* A step's paths must be busy before it begins. Steps begin in order, so the next few are marked
 * along with it. A run that is not fresh has marked them all. */
static struct error *mark_busy(struct wave *wave, size_t index)
{
    struct journal *journal = wave->run->parts->journal;
    if (!wave->run->fresh || index < wave->busy)
        return NULL;
    journal_enter_briefly(journal);
    for (; wave->busy < MIN(index + MARKED_AT_ONCE, wave->count); wave->busy++)
        steps_set_busy(journal, wave->run->steps[wave->first + wave->busy], true);
    return journal_leave(journal, NULL);
}

static struct error *run_step(void *context, size_t index)
{
    struct wave *wave = context;
    const struct run *run = wave->run;
    struct step *step = run->steps[wave->first + index];
    if (step->outcome != STEP_PENDING)
        return repeat_step(wave, step);
    TRY(mark_busy(wave, index));
    struct error *error =
        obstacles_block(run->obstacles, step)
            ? error_new(ERROR_WAITS_FOR_OTHERS, "it waits for a step that the store has refused")
            : execute(wave, step);
    return judge(run, wave->first + index, error);
}

/* Deletions on an object store that are checked one by one, and sent together. */
struct bulk {
    struct wave wave;
    size_t sent;
    atomic_size_t checked;
    atomic_llong oldest_check; /* the steady time at which it ended, among those not sent; or 0 */
};

static int64_t age_of_checks(const struct bulk *bulk)
{
    int64_t oldest = bulk->oldest_check;
    return oldest ? clock_steady() - oldest : 0;
}

/* On a slow store it leaves the rest for later, so that what is checked can go in time. */
static struct error *check_next(void *context, G_GNUC_UNUSED size_t index)
{
    struct bulk *bulk = context;
    if (age_of_checks(bulk) > CHECK_LASTS / 4)
        return NULL;
    TRY(run_step(&bulk->wave, bulk->checked++));
    atomic_compare_exchange_strong(&bulk->oldest_check, &(long long){0}, clock_steady());
    return NULL;
}

/* It asks the store itself, since a listing from before the pause may still be trusted. */
static struct error *delete_alone(void *context, size_t index)
{
    const struct bulk *bulk = context;
    const struct run *run = bulk->wave.run;
    size_t seq = bulk->wave.first + bulk->sent + index;
    struct attempt attempt = {run->parts, &run->execution, run->steps[seq], .retried = true};
    if (attempt.step->outcome != STEP_PENDING)
        return NULL;
    struct retry retry = {run->parts->remote, .kind = RETRY_UNDER_LEASE};
    while (retry_next(&retry)) {
        retry.error = targets_check_delete(&attempt)
                          ?: object_executor_delete(run->parts->store, &attempt.step, 1);
        if (retry.attempts == 1)
            lasting_single_out(&attempt, &retry.error);
    }
    return judge(run, seq, retry.error);
}

/* After a pause, each is checked again and sent by itself, so that none waits for another. */
static struct error *send_checked(struct bulk *bulk)
{
    const struct run *run = bulk->wave.run;
    struct remote *remote = run->parts->remote;
    size_t first = bulk->wave.first + bulk->sent, count = bulk->checked - bulk->sent;
    g_autofree bool *pending = g_new0(bool, count);
    for (size_t i = 0; i < count; i++)
        pending[i] = run->steps[first + i]->outcome == STEP_PENDING;
    bool is_stale = false;
    struct retry retry = {remote, .kind = RETRY_UNDER_LEASE};
    while (retry_next(&retry)) {
        is_stale = bulk->wave.paused || retry.attempts > 1 || age_of_checks(bulk) > CHECK_LASTS;
        if (!is_stale)
            retry.error = object_executor_delete(remote->store, run->steps + first, count);
    }
    TRY(retry.error);
    if (is_stale)
        return pool_for(remote->workers, count, delete_alone, bulk);
    for (size_t i = 0; i < count; i++)
        TRY(pending[i] ? conclude(run, first + i) : NULL);
    return NULL;
}

/* Servers work through one bulk deletion serially, so several small ones are faster. */
static size_t bulk_size(const struct wave *wave)
{
    return CLAMP((wave->count - 1) / BULKS_AT_ONCE + 1, 50, 500);
}

static struct error *run_bulk(const struct wave *whole, size_t start)
{
    size_t count = MIN(whole->count - start, bulk_size(whole));
    struct bulk bulk = {.wave = {whole->run, whole->first + start, .count = count}};
    for (; bulk.sent < count; bulk.sent = bulk.checked) {
        bulk.oldest_check = 0;
        bulk.wave.paused = false;
        TRY(pool_for(whole->run->parts->remote->workers, count - bulk.sent, check_next, &bulk));
        TRY(send_checked(&bulk));
    }
    return NULL;
}

static struct error *run_deletions(void *context, size_t lane)
{
    const struct wave *whole = context;
    size_t size = bulk_size(whole);
    for (size_t start = lane * size; start < whole->count; start += BULKS_AT_ONCE * size)
        TRY(run_bulk(whole, start));
    return NULL;
}

static struct error *consider_copies(struct run *run, struct step **steps, size_t count)
{
    if (steps[0]->op == STEP_DELETE)
        return copies_are_concerned(run->parts->journal, steps, count, &run->execution.ends_move);
    return copies_check_for_markers(run->parts, steps, count, run->checked_scopes, run->obstacles);
}

/* The next wave reads the mirror, so this one's outcomes must be there. */
static struct error *run_wave(struct wave *wave)
{
    struct run *run = wave->run;
    struct step **steps = run->steps + wave->first;
    struct pool *workers = run->parts->remote->workers;
    bool objects = !store_has(run->parts->store, STORE_DIRECTORIES);
    TRY(consider_copies(run, steps, wave->count));
    if (objects)
        run->execution.conditions =
            object_executor_try_conditions(run->parts->remote, steps, wave->count);
    TRY(listing_cache_prepare(run->execution.listings, steps, wave->count));
    struct error *error =
        objects && steps[0]->op == STEP_DELETE
            ? pool_for(workers, MIN((wave->count - 1) / bulk_size(wave) + 1, BULKS_AT_ONCE),
                       run_deletions, wave)
            : pool_for(workers, wave->count, run_step, wave);
    TRY(error_first(error, write_group_flush(run->conclusions)));
    doubts_end_wave(run->parts->remote->doubts);
    return NULL;
}

static bool share_wave(const struct step *a, const struct step *b)
{
    return a->phase == b->phase && a->wave == b->wave &&
           (a->op == STEP_DELETE) == (b->op == STEP_DELETE);
}

static struct error *note_gathered(struct store *store, struct record *record)
{
    TRY(store_flush(store));
    TRY(records_write_note(store, record, NOTE_GATHERED));
    return store_flush(store);
}

/* From here on old names are used again, so only a note can tell that gathering is over. */
static struct error *end_gathering(const struct publish_parts *parts, struct record *record)
{
    struct retry retry = {parts->remote, .kind = RETRY_UNDER_LEASE};
    while (retry_next(&retry))
        retry.error = note_gathered(parts->store, record);
    return retry.error ?: commit_move(parts->journal, &record->head, RECORD_GATHERED);
}

static bool is_gathering(const struct record *record)
{
    return record->head.state < RECORD_GATHERED && record->steps->len > 0 &&
           ((struct step *)record->steps->pdata[0])->phase == PHASE_GATHER;
}

static void bind_change(void *obstacles, const struct operation_change *change)
{
    if (change->ino)
        obstacles_bind_inode(obstacles, change->operation, change->ino);
    if (change->moves && change->path)
        obstacles_bind_path(obstacles, change->operation, change->path);
}

/* Most commits meet no obstacle, so their transactions are loaded at the first. */
static struct error *add_obstacle(struct run *run, const struct step *failed)
{
    struct journal *journal = run->parts->journal;
    if (!run->knows_transactions) {
        run->knows_transactions = true;
        FOR_EACH(struct step, step, run->record->steps)
            obstacles_note_gathering(run->obstacles, step);
        journal_enter_briefly(journal);
        unsettled_changes_visit(journal, run->record->head.last_event, bind_change, run->obstacles);
        TRY(journal_leave(journal, NULL));
    }
    obstacles_add(run->obstacles, failed);
    return NULL;
}

static struct error *run_waves(struct run *run)
{
    struct record *record = run->record;
    struct step **steps = run->steps;
    if (!store_has(run->parts->store, STORE_DIRECTORIES))
        TRY(survivors_check(run->parts, record, run->fresh, run->obstacles));
    for (size_t first = 0, end; first < record->steps->len; first = end) {
        for (end = first + 1; end < record->steps->len && share_wave(steps[first], steps[end]);)
            end++;
        bool gathers = steps[first]->phase == PHASE_GATHER;
        if (!gathers && is_gathering(record))
            TRY(end_gathering(run->parts, record));
        if (!gathers || record->head.state < RECORD_GATHERED)
            TRY(run_wave(&(struct wave){run, first, .count = end - first}));
        for (size_t i = first; i < end; i++) {
            if (steps[i]->outcome != STEP_DONE)
                TRY(add_obstacle(run, steps[i]));
            if (steps[i]->outcome == STEP_LOST)
                run->parts->progress->followups |= FOLLOWUP_COMMIT;
        }
    }
    return NULL;
}

static struct error *run_all(const struct publish_parts *parts, struct record *record, bool fresh)
{
    bool renames = store_has(parts->store, STORE_DIRECTORIES);
    struct policy *policy = renames ? policy_new(parts, record) : NULL;
    g_autoptr(GHashTable) scopes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct run run = {
        parts,
        record,
        (struct step **)record->steps->pdata,
        fresh,
        {record->head.number, clock_steady(), .listings = listing_cache_new(parts->remote)},
        .obstacles = obstacles_new(store_has(parts->store, STORE_FOLDS)),
        .checked_scopes = scopes};
    run.conclusions = write_group_new(parts->journal, write_conclusion, &run);
    struct error *error = renames
                              ? modes_close(parts, record, policy)
                                    ?: step_modes_new(parts, record, policy, &run.execution.modes)
                              : NULL;
    error = error ?: run_waves(&run);
    if (!error && renames)
        error = modes_open(parts, record, policy, run.execution.modes, fresh);
    lasting_note_run(parts, error);
    write_group_free(run.conclusions);
    obstacles_free(run.obstacles);
    listing_cache_free(run.execution.listings);
    g_clear_pointer(&run.execution.modes, step_modes_free);
    g_clear_pointer(&policy, policy_free);
    return error;
}

/* A killed process has flushed none of the steps that it ran. A directory's move changes where they
 * lie, so this is done before and after the rest. */
static struct error *flush_earlier_steps(struct store *store, const struct record *record)
{
    FOR_EACH(struct step, step, record->steps) {
        if (step->from)
            store_flush_later(store, step->from->path);
        if (step->to)
            store_flush_later(store, step->to);
    }
    return store_flush(store);
}

static struct error *revisit_orphans(const struct publish_parts *parts, const struct record *record)
{
    journal_enter_briefly(parts->journal);
    if (steps_revisit_orphans(parts->journal, record))
        parts->progress->followups |= FOLLOWUP_COMMIT;
    return journal_leave(parts->journal, NULL);
}

struct error *steps_run(const struct publish_parts *parts, struct record *record, bool fresh)
{
    if (!fresh) {
        if (is_gathering(record))
            TRY(commit_adopt_note(parts->journal, parts->store, record, NOTE_GATHERED));
        TRY(commit_mark_pending_busy(parts->journal, record));
        TRY(flush_earlier_steps(parts->store, record));
    }
    parts->progress->steps_done = 0;
    parts->progress->steps_total = record->steps->len;
    TRY(run_all(parts, record, fresh));
    TRY(revisit_orphans(parts, record));
    TRY(fresh ? NULL : flush_earlier_steps(parts->store, record));
    /* A deletion also succeeds where the whole volume has gone missing meanwhile. */
    return record->steps->len == 0 ? NULL : remote_confirm_for_step(parts->remote, true);
}
