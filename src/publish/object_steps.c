/* Steps that give an object its name, on a store without renames. */
#include "publish/lookout.h"
#include "publish/run.h"

/* It is empty for a file that was found on the store and never read. */
static struct error *known_hash(const struct attempt *attempt, struct sha256 *hash)
{
    struct journal *journal = attempt->run->publisher->journal;
    struct version version = {0};
    journal_enter(journal);
    version_get(journal, attempt->step->from->version, &version);
    *hash = version.sha256;
    return journal_leave(journal, NULL);
}

static struct error *copy(const struct attempt *attempt, const struct store_item *expect)
{
    struct store *store = attempt->run->store;
    struct step *step = attempt->step;
    struct store_range range = {.key = step->from->path, .size = step->from->size};
    struct store_item stored;
    if (step->from->stamp)
        range.stamp = stamp_of_kept(step->from->stamp);
    if (!path_within(range.key, STORE_META) &&
        !lookout_relies_on(attempt->run->lookout, STORE_COPIES_FROM_IF)) {
        TRY(store->ops->stat(store, range.key, &stored));
        if (!place_matches(step->from, &stored))
            return error_new(ERROR_CONFLICT, "copy %s: it has changed", range.key);
    }
    TRY(store->ops->copy(store, &range, step->to, expect, &stored));
    bool same_tag = g_str_equal(stored.stamp.text, range.stamp.text);
    if (!same_tag)
        TRY(store->ops->stat(store, step->to, &stored));
    if (!same_tag && stored.size != range.size)
        return error_new(ERROR_DAMAGED, "the store's copy has another size than its source");
    struct sha256 hash = {0};
    bool was_read = false;
    TRY(same_tag ? NULL : known_hash(attempt, &hash));
    TRY(same_tag ? NULL
                 : check_copy(attempt->run->publisher, &range, hash.hex, step->to, &was_read));
    step_succeed(step, stored.stamp.text, same_tag ? "etag" : was_read ? "readback" : "size");
    return NULL;
}

static struct error *unpack(const struct attempt *attempt, const struct store_item *expect)
{
    struct store *store = attempt->run->store;
    struct step *step = attempt->step;
    struct store_item stored;
    AUTO_SOURCE source;
    TRY(version_source_open(attempt->run->publisher, step->from->version, step->mtime, &source));
    TRY(version_source_preload(&source));
    TRY(store->ops->put(store, step->to, &source.source, expect, &stored));
    step_succeed(step, stored.stamp.text, store_has(store, STORE_CHECKS_HASH) ? "sha256" : "size");
    return NULL;
}

static struct error *finish(const struct attempt *attempt, const struct store_item *expect)
{
    struct store *store = attempt->run->store;
    struct step *step = attempt->step;
    struct store_item stored;
    TRY(upload_finish(store, step->from, expect, &stored));
    step_succeed(step, stored.stamp.text, store_has(store, STORE_CHECKS_PARTS) ? "sha256" : "size");
    return NULL;
}

static struct error *verify(const struct attempt *attempt)
{
    struct publisher *publisher = attempt->run->publisher;
    struct step *step = attempt->step;
    struct sha256 hash;
    /* A pack may be from a mount that had other options or another connection. */
    bool wanted = step->op == STEP_COPY
                      ? wants_readback(publisher, step->from->version)
                      : publisher->options.readback ||
                            (step->op == STEP_UNPACK && uploads_lack_proof(publisher));
    if (!wanted || g_strcmp0(step->checked, "readback") == 0)
        return NULL;
    TRY(known_hash(attempt, &hash));
    if (!*hash.hex)
        return NULL;
    struct error *error = read_back(publisher->store, step->to, hash.hex);
    g_free(step->checked);
    step->checked = g_strdup("readback");
    return error;
}

static enum store_capability condition_of(const struct step *step)
{
    return step->op == STEP_COPY     ? STORE_COPIES_IF
           : step->op == STEP_UNPACK ? STORE_PUTS_IF
                                     : STORE_FINISHES_IF;
}

/* Decides what to do about whatever is at the target: done, or it may be replaced. */
static struct error *meet_target(const struct attempt *attempt, struct store_item *found)
{
    struct step *step = attempt->step;
    TRY(store_proved(attempt->run->store, condition_of(step))
            ? step_look(attempt, step->to, found)
            : store_look(attempt->run->store, step->to, found));
    TRY(step_recognise(attempt, step->replaces, step->to, found));
    if (found->type == STORE_NOTHING || place_matches(step->replaces, found))
        return NULL;
    TRY(accept_if_ours(attempt, step->to, found));
    return step->outcome == STEP_PENDING && !path_within(step->to, STORE_META)
               ? save_conflict(attempt, found)
               : NULL;
}

/* Sets *gone if the step has failed for want of its source. */
static struct error *check_source(const struct attempt *attempt, const struct error *failure,
                                  bool *gone)
{
    const struct step *step = attempt->step;
    struct store_item source;
    *gone = error_is(failure, ERROR_SOURCE_CHANGED) ||
            (step->op == STEP_FINISH && error_is(failure, ERROR_ABSENT) && attempt->retried);
    if (step->op != STEP_COPY)
        return NULL;
    TRY(store_look(attempt->run->store, step->from->path, &source));
    TRY(step_recognise(attempt, step->from, step->from->path, &source));
    *gone = !place_matches(step->from, &source);
    return NULL;
}

/* The store has refused a write although a look says that its condition holds. */
static struct error *try_condition_again(const struct attempt *attempt)
{
    store_doubt(attempt->run->store, condition_of(attempt->step));
    return store_try(attempt->run->store, condition_of(attempt->step));
}

static struct error *write_object(const struct attempt *attempt, const struct store_item *target)
{
    const struct step *step = attempt->step;
    /* A condition that was never tried can only help, as long as nothing relies on it. */
    bool useless = store_disproved(attempt->run->store, condition_of(step));
    return (step->op == STEP_COPY     ? copy
            : step->op == STEP_UNPACK ? unpack
                                      : finish)(attempt, useless ? NULL : target);
}

struct error *step_write_object(const struct attempt *given)
{
    struct attempt attempt = *given;
    struct step *step = attempt.step;
    struct store_item target =
        step->replaces ? item_of_place(step->replaces) : (struct store_item){0};
    for (int round = 0;; round++, attempt.retried = true) {
        if (attempt.retried || !lookout_relies_on(attempt.run->lookout, condition_of(step)))
            TRY(meet_target(&attempt, &target));
        if (step->outcome != STEP_PENDING)
            return NULL;
        AUTO_ERROR *error = write_object(&attempt, &target);
        if (!error)
            return verify(&attempt);
        bool unsupported = error_is(error, ERROR_UNSUPPORTED);
        if ((!error_is(error, ERROR_CONFLICT) && !error_is(error, ERROR_ABSENT) && !unsupported) ||
            round == 3)
            return g_steal_pointer(&error);
        bool gone;
        TRY(check_source(&attempt, error, &gone));
        if (gone)
            return judge_by_target(&attempt);
        if (unsupported ? round == 0 : round == 1)
            TRY(try_condition_again(&attempt));
    }
}
