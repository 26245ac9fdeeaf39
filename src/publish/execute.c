/* Runs a record's steps: wave after wave, and those of one wave in parallel. */
#include "plan/obstacles.h"
#include "publish/fencing.h"
#include "publish/run.h"

#define DELETES_PER_REQUEST 500

struct wave {
    const struct run *run;
    const struct obstacles *obstacles;
    struct step **steps;
    size_t first, count; /* within the record */
    bool fresh;
    size_t batch_size; /* for a wave that deletes in batches */
    bool *to_delete;
};

static void reset(struct step *step)
{
    step->outcome = STEP_PENDING;
    step->errnum = 0;
    g_clear_pointer(&step->stamp, g_free);
    g_clear_pointer(&step->checked, g_free);
    g_clear_pointer(&step->cause, g_free);
}

static struct error *perform(const struct attempt *attempt)
{
    bool renames = store_has(attempt->run->store, STORE_DIRECTORIES);
    switch (attempt->step->op) {
    case STEP_DELETE:
        return step_delete(attempt);
    case STEP_KEEP:
        return step_keep(attempt);
    case STEP_MKDIR:
        if (renames)
            return step_mkdir(attempt);
        step_succeed(attempt->step, NULL, NULL);
        return NULL;
    default:
        if (renames != (attempt->step->op == STEP_MOVE))
            return error_new(ERROR_INVALID, "it was planned for another kind of store");
        return renames ? step_move(attempt) : step_write_object(attempt);
    }
}

struct turn {
    const struct wave *wave;
    struct step *step;
    bool *to_delete;
};

static struct error *try_step(void *context, unsigned number)
{
    const struct turn *turn = context;
    struct attempt attempt = {turn->wave->run, turn->step, turn->wave->fresh && number == 0,
                              number > 0};
    reset(turn->step);

    return turn->to_delete ? step_check_delete(&attempt, turn->to_delete) : perform(&attempt);
}

/* With the journal's lock. */
static void conclude(const struct wave *wave, size_t index)
{
    struct publisher *publisher = wave->run->publisher;
    const struct step *step = wave->steps[index];
    step_conclude(publisher->journal, wave->run->record->head.number, wave->first + index, step);
    steps_set_busy(publisher->journal, step, false);
    publisher->steps_done++;
    content_note_progress(publisher->content);
}

/* A power cut at the store may have undone a step that was not flushed yet. */
static struct error *repeat_step(const struct wave *wave, const struct step *step)
{
    if (step->outcome != STEP_DONE || !wave->run->store->ops->flush)
        return NULL;
    struct step copy = *step;
    copy.stamp = copy.checked = copy.cause = NULL;
    struct error *error =
        with_leased_retries(wave->run->publisher, try_step, &(struct turn){wave, &copy, NULL});
    reset(&copy);
    return error_is(error, ERROR_RETRYABLE)
               ? error
               : error_ignore(error, error ? error->kind : ERROR_PERMANENT);
}

static struct error *run_step(void *context, size_t index)
{
    const struct wave *wave = context;
    struct journal *journal = wave->run->publisher->journal;
    struct step *step = wave->steps[index];
    if (step->outcome != STEP_PENDING)
        return repeat_step(wave, step);
    if (wave->fresh) {
        journal_enter(journal);
        steps_set_busy(journal, step, true);
        TRY(journal_leave(journal, NULL));
    }
    struct turn turn = {wave, step, wave->to_delete ? &wave->to_delete[index] : NULL};
    struct error *error =
        obstacles_block(wave->obstacles, step)
            ? error_new(ERROR_WAITS_FOR_OTHERS, "it waits for a step that the store has refused")
            : with_leased_retries(wave->run->publisher, try_step, &turn);
    if (error_is(error, ERROR_RETRYABLE))
        return error_wrap(error, "publish /%s", step_path(step));
    if (error) {
        reset(step);
        step_park(step, error);
    }
    if (step->outcome == STEP_PENDING)
        return NULL;
    journal_enter(journal);
    conclude(wave, index);
    return journal_leave(journal, NULL);
}

struct batch {
    const struct wave *wave;
    struct step *steps[DELETES_PER_REQUEST];
    size_t indexes[DELETES_PER_REQUEST], count;
};

static struct error *try_batch(void *context, G_GNUC_UNUSED unsigned number)
{
    struct batch *batch = context;
    return steps_delete_many(batch->wave->run, batch->steps, batch->count);
}

/* Each batch is checked just before it is sent, which keeps the window for outside changes short.
 */
static struct error *run_batch(void *context, size_t number)
{
    const struct wave *whole = context;
    size_t start = number * whole->batch_size;
    bool to_delete[DELETES_PER_REQUEST] = {0};
    struct wave wave = *whole;
    wave.steps += start;
    wave.first += start;
    wave.count = MIN(whole->count - start, whole->batch_size);
    wave.to_delete = to_delete;
    struct publisher *publisher = wave.run->publisher;
    TRY(pool_for(publisher->workers, wave.count, run_step, &wave));
    g_autofree struct batch *batch = g_new0(struct batch, 1);
    batch->wave = &wave;
    for (size_t i = 0; i < wave.count; i++) {
        batch->steps[batch->count] = wave.steps[i];
        batch->indexes[batch->count] = i;
        batch->count += wave.steps[i]->outcome == STEP_PENDING;
    }
    if (batch->count > 0)
        TRY(with_leased_retries(publisher, try_batch, batch));
    journal_enter(publisher->journal);
    for (size_t i = 0; i < batch->count; i++)
        conclude(&wave, batch->indexes[i]);
    return journal_leave(publisher->journal, NULL);
}

static struct error *run_wave(struct wave *wave)
{
    struct pool *workers = wave->run->publisher->workers;
    TRY(lookout_prepare(wave->run->lookout, wave->steps, wave->count));
    if (wave->steps[0]->op != STEP_DELETE || !store_has(wave->run->store, STORE_OBJECTS))
        return pool_for(workers, wave->count, run_step, wave);
    /* Servers work through one batch serially, so several small ones are faster. */
    wave->batch_size = CLAMP(wave->count / 8, 50, DELETES_PER_REQUEST);
    return pool_for(workers, (wave->count + wave->batch_size - 1) / wave->batch_size, run_batch,
                    wave);
}

static bool share_wave(const struct step *a, const struct step *b)
{
    return a->phase == b->phase && a->wave == b->wave &&
           (a->op == STEP_DELETE) == (b->op == STEP_DELETE);
}

static struct error *write_gather_note(void *context, G_GNUC_UNUSED unsigned number)
{
    const struct run *run = context;
    TRY(store_flush(run->store));
    TRY(records_write_note(run->store, run->record, NOTE_GATHERED));
    return store_flush(run->store);
}

/* From here on old names are used again, so only this note can tell that gathering is over. */
static struct error *end_gathering(struct run *run)
{
    struct journal *journal = run->publisher->journal;
    TRY(with_leased_retries(run->publisher, write_gather_note, run));
    journal_enter(journal);
    record_move_on(journal, &run->record->head, RECORD_GATHERED);
    return journal_leave(journal, NULL);
}

static struct error *run_waves(struct run *run, struct obstacles *obstacles, bool fresh)
{
    const struct record *record = run->record;
    struct step **steps = (struct step **)record->steps->pdata;
    for (size_t first = 0, end; first < record->steps->len; first = end) {
        for (end = first + 1; end < record->steps->len && share_wave(steps[first], steps[end]);)
            end++;
        bool gathering = steps[first]->phase == PHASE_GATHER;
        if (!gathering && steps[0]->phase == PHASE_GATHER && record->head.state < RECORD_GATHERED)
            TRY(end_gathering(run));
        if (!gathering || record->head.state < RECORD_GATHERED)
            TRY(run_wave(
                &(struct wave){run, obstacles, steps + first, first, end - first, fresh, 0, NULL}));
        for (size_t i = first; i < end; i++) {
            if (steps[i]->outcome != STEP_DONE)
                obstacles_add(obstacles, steps[i]);
            run->publisher->replan |= steps[i]->outcome == STEP_LOST;
        }
    }
    return NULL;
}

void mark_unfinished_busy(struct journal *journal, const struct record *record)
{
    places_clear_busy(journal);
    FOR_EACH(struct step, step, record->steps)
        if (step->outcome == STEP_PENDING)
            steps_set_busy(journal, step, true);
}

static bool has_gathering(const struct record *record)
{
    return record->steps->len > 0 &&
           ((struct step *)record->steps->pdata[0])->phase == PHASE_GATHER;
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

struct error *execute(struct publisher *publisher, struct record *record, bool fresh)
{
    if (!fresh && has_gathering(record) && record->head.state < RECORD_GATHERED)
        TRY(adopt_note(publisher, record, NOTE_GATHERED));
    if (!fresh) {
        journal_enter(publisher->journal);
        mark_unfinished_busy(publisher->journal, record);
        TRY(journal_leave(publisher->journal, NULL));
        TRY(flush_earlier_steps(publisher->store, record));
    }
    publisher->steps_done = 0;
    publisher->steps_total = record->steps->len;
    struct run run = {publisher, publisher->store, record, lookout_new(publisher),
                      NULL,      clock_steady()};
    run.modes = modes_new(&run, fresh);
    struct obstacles *obstacles = obstacles_new(store_has(run.store, STORE_FOLDS));

    struct error *error =
        modes_close(run.modes) ?: run_waves(&run, obstacles, fresh) ?: modes_open(run.modes);
    modes_free(run.modes);
    obstacles_free(obstacles);
    lookout_free(run.lookout);
    if (!error && !fresh)
        error = flush_earlier_steps(run.store, record);
    /* A deletion also succeeds where the whole volume has gone missing meanwhile. */
    return error || record->steps->len == 0 ? error : confirm_still_there(publisher, true);
}
