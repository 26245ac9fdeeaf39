#include "publish/steps/run.h"

#include "base/scope.h"
#include "plan/obstacles.h"
#include "publish/steps/targets.h"
#include "publish/write_group.h"
#include "remote/commit_state.h"
#include "remote/retry.h"

#define MARKED_AT_ONCE 32

struct runner {
    struct remote *remote;
    struct journal *journal;
    struct store *store;
    struct content *content;
    struct uploader *uploader;
    struct conflicts *conflicts;
    const struct publish_options *options;
    atomic_uint *followups;
    struct step_counts *counts;
};

/* One attempt at a commit. */
struct run {
    struct runner *runner;
    struct record *record;
    struct step **steps;
    bool fresh;
    struct executor *executor;
    struct obstacles *obstacles;
    struct write_group *conclusions;
};

/* Steps that may run at once. */
struct wave {
    const struct run *run;
    size_t first, count;
    atomic_size_t busy; /* so many have been marked; it grows under the journal's lock */
};

struct runner *runner_new(struct remote *remote, struct content *content, struct uploader *uploader,
                          const struct publish_options *options, atomic_uint *followups,
                          struct step_counts *counts)
{
    return NEW(struct runner, remote, remote_journal(remote), remote_store(remote), content,
               uploader, conflicts_new(remote, content, options, followups), options,
               .followups = followups, .counts = counts);
}

void runner_free(struct runner *runner)
{
    g_free(runner->conflicts);
    g_free(runner);
}

/* With the journal's lock. A step whose outcome a crash keeps from the journal finds it again. */
static void write_conclusion(void *context, void *item)
{
    const struct run *run = context;
    size_t seq = GPOINTER_TO_SIZE(item);
    step_conclude(run->runner->journal, run->record->head.number, seq, run->steps[seq]);
    steps_set_busy(run->runner->journal, run->steps[seq], false);
}

static struct error *conclude(const struct run *run, size_t seq)
{
    run->runner->counts->done++;
    content_note_progress(run->runner->content);
    return write_group_add(run->conclusions, KEY(seq));
}

struct trial {
    const struct run *run;
    struct step *step;
};

static struct error *try_step(void *context, unsigned number)
{
    const struct trial *trial = context;
    struct executor *executor = trial->run->executor;
    step_reset(trial->step);
    return executor->ops->run(
        executor, &(struct attempt){trial->step, trial->run->fresh && number == 0, number > 0});
}

/* A power cut at the store may have undone a step that was not flushed yet. */
static struct error *repeat_step(const struct run *run, const struct step *step)
{
    if (step->outcome != STEP_DONE || !run->runner->store->ops->flush)
        return NULL;
    struct step copy = *step;
    copy.stamp = copy.checked = copy.cause = NULL;
    AUTO_ERROR *error =
        retry_under_lease(run->runner->remote, try_step, &(struct trial){run, &copy});
    step_reset(&copy);
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}

/* A step's paths must be busy before it begins. Steps begin in order, so the next few are marked
 * along with it. A run that is not fresh has marked them all. */
static struct error *mark_busy(struct wave *wave, size_t index)
{
    struct journal *journal = wave->run->runner->journal;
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
        return repeat_step(run, step);
    TRY(mark_busy(wave, index));
    struct error *error =
        obstacles_block(run->obstacles, step)
            ? error_new(ERROR_WAITS_FOR_OTHERS, "it waits for a step that the store has refused")
            : retry_under_lease(run->runner->remote, try_step, &(struct trial){run, step});
    if (error_is(error, ERROR_RETRYABLE))
        return error_wrap(error, "publish /%s", step_path(step));
    if (error) {
        step_reset(step);
        step_park(step, error);
    }
    return step->outcome == STEP_PENDING ? NULL : conclude(run, wave->first + index);
}

struct deletions {
    struct executor *executor;
    struct step *steps[DELETES_PER_REQUEST];
    size_t seqs[DELETES_PER_REQUEST], count;
};

static struct error *try_deletions(void *context, G_GNUC_UNUSED unsigned number)
{
    struct deletions *bulk = context;
    return bulk->executor->ops->delete_many(bulk->executor, bulk->steps, bulk->count);
}

/* Servers work through one bulk deletion serially, so several small ones are faster. */
static size_t bulk_size(const struct wave *wave)
{
    return CLAMP(wave->count / 8, 50, DELETES_PER_REQUEST);
}

/* Each bulk deletion is checked just before it is sent, which keeps the window for outside changes
 * short. */
static struct error *run_deletions(void *context, size_t index)
{
    const struct wave *whole = context;
    const struct run *run = whole->run;
    size_t start = index * bulk_size(whole);
    struct wave part = {run, whole->first + start, MIN(whole->count - start, bulk_size(whole)), 0};
    TRY(pool_for(remote_workers(run->runner->remote), part.count, run_step, &part));
    g_autofree struct deletions *bulk = g_new0(struct deletions, 1);
    bulk->executor = run->executor;
    for (size_t seq = part.first; seq < part.first + part.count; seq++) {
        bulk->steps[bulk->count] = run->steps[seq];
        bulk->seqs[bulk->count] = seq;
        bulk->count += run->steps[seq]->outcome == STEP_PENDING;
    }
    if (bulk->count > 0)
        TRY(retry_under_lease(run->runner->remote, try_deletions, bulk));
    for (size_t i = 0; i < bulk->count; i++)
        TRY(conclude(run, bulk->seqs[i]));
    return NULL;
}

/* The next wave reads the mirror, so this one's outcomes must be there. */
static struct error *run_wave(struct wave *wave)
{
    const struct run *run = wave->run;
    const struct executor_ops *ops = run->executor->ops;
    struct pool *workers = remote_workers(run->runner->remote);
    TRY(ops->begin_wave(run->executor, run->steps + wave->first, wave->count));
    struct error *error =
        run->steps[wave->first]->op == STEP_DELETE && ops->delete_many
            ? pool_for(workers, (wave->count - 1) / bulk_size(wave) + 1, run_deletions, wave)
            : pool_for(workers, wave->count, run_step, wave);
    return error_first(error, write_group_flush(run->conclusions));
}

static bool share_wave(const struct step *a, const struct step *b)
{
    return a->phase == b->phase && a->wave == b->wave &&
           (a->op == STEP_DELETE) == (b->op == STEP_DELETE);
}

static struct error *write_gather_note(void *context, G_GNUC_UNUSED unsigned number)
{
    const struct run *run = context;
    struct store *store = run->runner->store;
    TRY(store_flush(store));
    TRY(records_write_note(store, run->record, NOTE_GATHERED));
    return store_flush(store);
}

static bool is_gathering(const struct record *record)
{
    return record->head.state < RECORD_GATHERED && record->steps->len > 0 &&
           ((struct step *)record->steps->pdata[0])->phase == PHASE_GATHER;
}

static struct error *run_waves(struct run *run)
{
    struct record *record = run->record;
    struct step **steps = run->steps;
    for (size_t first = 0, end; first < record->steps->len; first = end) {
        for (end = first + 1; end < record->steps->len && share_wave(steps[first], steps[end]);)
            end++;
        bool gathers = steps[first]->phase == PHASE_GATHER;
        /* From here on old names are used again, so only a note can tell that gathering is over. */
        if (!gathers && is_gathering(record)) {
            TRY(retry_under_lease(run->runner->remote, write_gather_note, run));
            TRY(commit_move(run->runner->journal, &record->head, COMMIT_GATHERED));
        }
        if (!gathers || record->head.state < RECORD_GATHERED)
            TRY(run_wave(&(struct wave){run, first, end - first, 0}));
        for (size_t i = first; i < end; i++) {
            if (steps[i]->outcome != STEP_DONE)
                obstacles_add(run->obstacles, steps[i]);
            if (steps[i]->outcome == STEP_LOST)
                *run->runner->followups |= FOLLOWUP_COMMIT;
        }
    }
    return NULL;
}

static struct error *run_all(struct runner *runner, struct record *record, bool fresh)
{
    struct executor *executor =
        store_has(runner->store, STORE_DIRECTORIES)
            ? rename_executor_new(runner->remote, runner->content, runner->uploader,
                                  runner->conflicts, record)
            : object_executor_new(runner->remote, runner->content, runner->uploader,
                                  runner->conflicts, runner->options);
    const struct executor_ops *ops = executor->ops;
    struct run run = {
        runner, record,   (struct step **)record->steps->pdata,
        fresh,  executor, .obstacles = obstacles_new(store_has(runner->store, STORE_FOLDS))};
    g_autoptr(write_group_t) conclusions = run.conclusions =
        write_group_new(runner->journal, write_conclusion, &run);
    struct error *error = (ops->begin ? ops->begin(executor) : NULL) ?: run_waves(&run);
    if (!error && ops->end)
        error = ops->end(executor, fresh);
    obstacles_free(run.obstacles);
    ops->free(executor);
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

struct error *steps_run(struct runner *runner, struct record *record, bool fresh)
{
    if (!fresh) {
        if (is_gathering(record))
            TRY(commit_adopt_note(runner->journal, runner->store, record, NOTE_GATHERED));
        TRY(commit_mark_pending_busy(runner->journal, record));
        TRY(flush_earlier_steps(runner->store, record));
    }
    runner->counts->done = 0;
    runner->counts->total = record->steps->len;
    TRY(run_all(runner, record, fresh));
    TRY(fresh ? NULL : flush_earlier_steps(runner->store, record));
    /* A deletion also succeeds where the whole volume has gone missing meanwhile. */
    return record->steps->len == 0 ? NULL : remote_confirm_for_step(runner->remote, true);
}
