#include "publish/steps/object_writer.h"

#include "base/log.h"
#include "base/scope.h"
#include "publish/checks.h"
#include "publish/multipart.h"

/* From here on, a new trial of a condition costs much less than a look for each step. */
#define FEWEST_FOR_TRIAL 32

struct object_writer {
    struct remote *remote;
    struct store *store;
    struct uploader *uploader;
    const struct targets *targets;
    const struct conflicts *conflicts;
    const struct publish_options *options;
    unsigned tried; /* enum store_capability */
};

struct object_writer *object_writer_new(struct remote *remote, struct uploader *uploader,
                                        const struct targets *targets,
                                        const struct conflicts *conflicts,
                                        const struct publish_options *options)
{
    return NEW(struct object_writer, remote, remote_store(remote), uploader, targets, conflicts,
               options, 0);
}

static struct error *try_condition(void *context, size_t index)
{
    const struct object_writer *self = context;
    unsigned capability = self->tried & (1U << index);
    if (capability) /* without an answer, the steps look */
        log_error(LOG_INFO, store_try_again(self->store, capability));
    return NULL;
}

/* A server can change between two commits without any sign, so an older trial does not count. */
struct error *object_writer_begin_wave(struct object_writer *self, struct step **steps,
                                       size_t count)
{
    size_t copies = 0, puts = 0;
    for (size_t i = 0; i < count; i++) {
        copies += steps[i]->op == STEP_COPY;
        puts += steps[i]->op == STEP_UNPACK;
    }
    self->tried = (copies >= FEWEST_FOR_TRIAL ? STORE_COPIES_IF | STORE_COPIES_FROM_IF : 0) |
                  (puts >= FEWEST_FOR_TRIAL ? STORE_PUTS_IF : 0);
    return pool_for(remote_workers(self->remote), self->tried ? g_bit_storage(self->tried) : 0,
                    try_condition, self);
}

static bool relies_on(const struct object_writer *self, enum store_capability condition)
{
    return (self->tried & condition) && store_proved(self->store, condition);
}

static struct error *copy(const struct object_writer *self, const struct attempt *attempt,
                          const struct store_item *expect)
{
    struct store *store = self->store;
    struct step *step = attempt->step;
    struct store_range range = {.key = step->from->path, .size = step->from->size};
    struct store_item stored;
    if (step->from->stamp)
        range.stamp = stamp_of_text(step->from->stamp);
    if (!path_is_hidden(range.key) && !relies_on(self, STORE_COPIES_FROM_IF)) {
        TRY(store->ops->stat(store, range.key, &stored));
        if (!place_matches(step->from, &stored))
            return error_new(ERROR_CONFLICT, "copy %s: it has changed", range.key);
    }
    TRY(store->ops->copy(store, &range, step->to, expect, &stored));
    if (g_str_equal(stored.stamp.text, range.stamp.text)) {
        step_succeed(step, stored.stamp.text, "etag");
        return NULL;
    }
    TRY(store->ops->stat(store, step->to, &stored));
    if (stored.size != range.size)
        return error_new(ERROR_DAMAGED, "the store's copy has another size than its source");
    struct version version = {0};
    bool was_read = false;
    TRY(version_load(remote_journal(self->remote), step->from->version, &version));
    TRY(check_copy(store, self->options, &range, version.sha256.hex, step->to, &was_read));
    step_succeed(step, stored.stamp.text, was_read ? "readback" : "size");
    return NULL;
}

static struct error *unpack(const struct object_writer *self, const struct attempt *attempt,
                            const struct store_item *expect)
{
    struct store *store = self->store;
    struct step *step = attempt->step;
    struct store_item stored;
    AUTO_SOURCE source;
    TRY(version_source_open(self->uploader, step->from->version, step->mtime, &source));
    TRY(version_source_preload(&source));
    TRY(store->ops->put(store, step->to, &source.source, expect, &stored));
    step_succeed(step, stored.stamp.text, store_has(store, STORE_CHECKS_HASH) ? "sha256" : "size");
    return NULL;
}

static struct error *finish(const struct object_writer *self, const struct attempt *attempt,
                            const struct store_item *expect)
{
    struct store *store = self->store;
    struct step *step = attempt->step;
    struct store_item stored;
    TRY(multipart_finish(store, step->from, expect, &stored));
    step_succeed(step, stored.stamp.text, store_has(store, STORE_CHECKS_PARTS) ? "sha256" : "size");
    return NULL;
}

/* A pack may be from a mount that had other options or another connection. */
static struct error *verify(const struct object_writer *self, struct step *step)
{
    struct version version;
    bool wanted = self->options->readback ||
                  (step->op == STEP_UNPACK && uploads_lack_proof(self->store, self->options));
    if ((!wanted && step->op != STEP_COPY) || g_strcmp0(step->checked, "readback") == 0)
        return NULL;
    TRY(version_load(remote_journal(self->remote), step->from->version, &version));
    if (!(wanted || version.strict) || !*version.sha256.hex)
        return NULL;
    g_free(step->checked);
    step->checked = g_strdup("readback");
    return read_back(self->store, step->to, version.sha256.hex);
}

static enum store_capability condition_of(const struct step *step)
{
    return step->op == STEP_COPY     ? STORE_COPIES_IF
           : step->op == STEP_UNPACK ? STORE_PUTS_IF
                                     : STORE_FINISHES_IF;
}

/* Decides what to do about whatever is at the target: done, or it may be replaced. */
static struct error *meet_target(const struct object_writer *self, const struct attempt *attempt,
                                 struct store_item *found)
{
    struct step *step = attempt->step;
    TRY(store_proved(self->store, condition_of(step))
            ? targets_look(self->targets, attempt, step->to, found)
            : store_look(self->store, step->to, found));
    TRY(targets_recognise(self->targets, step->replaces, step->to, found));
    if (found->type == STORE_NOTHING || place_matches(step->replaces, found))
        return NULL;
    TRY(targets_accept_if_ours(self->targets, attempt, step->to, found));
    return step->outcome == STEP_PENDING && !path_is_hidden(step->to)
               ? conflict_keep(self->conflicts, step->to, step->to, found)
               : NULL;
}

/* Sets *gone if the step has failed for want of its source. */
static struct error *check_source(const struct object_writer *self, const struct attempt *attempt,
                                  const struct error *failure, bool *gone)
{
    const struct step *step = attempt->step;
    struct store_item source;
    *gone = error_is(failure, ERROR_SOURCE_CHANGED) ||
            (step->op == STEP_FINISH && error_is(failure, ERROR_ABSENT) && attempt->retried);
    if (step->op != STEP_COPY)
        return NULL;
    bool matches;
    TRY(targets_find(self->targets, step->from, &source, &matches));
    *gone = !matches;
    return NULL;
}

/* The store has refused a write although a look says that its condition holds. */
static struct error *try_condition_again(const struct object_writer *self,
                                         const struct attempt *attempt)
{
    store_doubt(self->store, condition_of(attempt->step));
    return store_try(self->store, condition_of(attempt->step));
}

static struct error *write_object(const struct object_writer *self, const struct attempt *attempt,
                                  const struct store_item *target)
{
    const struct step *step = attempt->step;
    /* A condition that was never tried can only help, as long as nothing relies on it. */
    bool useless = store_disproved(self->store, condition_of(step));
    return (step->op == STEP_COPY     ? copy
            : step->op == STEP_UNPACK ? unpack
                                      : finish)(self, attempt, useless ? NULL : target);
}

struct error *object_writer_run(const struct object_writer *self, const struct attempt *given)
{
    struct attempt attempt = *given;
    struct step *step = attempt.step;
    struct store_item target =
        step->replaces ? item_of_place(step->replaces) : (struct store_item){0};
    for (int round = 0;; round++, attempt.retried = true) {
        if (attempt.retried || !relies_on(self, condition_of(step)))
            TRY(meet_target(self, &attempt, &target));
        if (step->outcome != STEP_PENDING)
            return NULL;
        AUTO_ERROR *error = write_object(self, &attempt, &target);
        if (!error)
            return verify(self, step);
        bool unsupported = error_is(error, ERROR_UNSUPPORTED);
        if ((!error_is(error, ERROR_CONFLICT) && !error_is(error, ERROR_ABSENT) && !unsupported) ||
            round == 3)
            return g_steal_pointer(&error);
        bool gone;
        TRY(check_source(self, &attempt, error, &gone));
        if (gone)
            return targets_judge(self->targets, &attempt);
        if (unsupported ? round == 0 : round == 1)
            TRY(try_condition_again(self, &attempt));
    }
}
