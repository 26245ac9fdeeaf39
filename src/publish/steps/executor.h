/* A step says what must become true, and an executor makes it so on one kind of store:
 *
 *     mkdir                 `to` is a directory
 *     copy, unpack, finish  `to` has the content of `from`
 *     move                  the same, and `from` is gone
 *     keep                  `from` stays, for another inode or with another time
 *     delete                `from` is gone
 *
 * Each executor carries out every step, so a record can be finished on a copy of the store that is
 * of the other kind. Every step can be run again at any time: it first finds out how far an earlier
 * attempt got.
 *
 * The executors keep no state. Workers call them under the lease, without the journal's lock. */
#pragma once

#include "publish/modes/step_modes.h"
#include "publish/steps/listing_cache.h"

/* What the steps of one commit have in common. Only run.c changes it, between waves. */
struct execution {
    int64_t commit;
    int64_t began; /* the steady time, by which all was staged */
    struct listing_cache *listings;
    struct step_modes *modes; /* on a store that renames */
    unsigned conditions; /* on an object store: the capabilities that were tried for this wave */
    bool ends_move;      /* this wave deletes from a directory that moves: see copies.h */
};

struct attempt {
    const struct publish_parts *parts;
    const struct execution *execution;
    struct step *step;
    bool first;   /* nobody has tried this step before */
    bool retried; /* this execution has */
};

/* A further attempt, at the same step or at one that stands in for it. */
static inline struct attempt attempt_again(const struct attempt *attempt, struct step *step)
{
    return (struct attempt){attempt->parts, attempt->execution, step, .retried = true};
}

/* Each sets the outcome, or returns an error, which parks the step unless it is ERROR_RETRYABLE. */
struct error *rename_executor_run(const struct attempt *attempt);
/* This one only checks a deletion that has something to delete, and leaves it pending. */
struct error *object_executor_run(const struct attempt *attempt);

/* Before a wave, on the publishing thread: tries the conditions that would spare its steps a look.
 */
unsigned object_executor_try_conditions(const struct remote *remote, struct step **steps,
                                        size_t count);
/* Completes those deletions among at most 1,000 steps. Its errors are ERROR_RETRYABLE. */
struct error *object_executor_delete(struct store *store, struct step **steps, size_t count);
/* Gives one its outcome. It takes the refusal, which may be NULL. */
void object_executor_conclude_deletion(struct step *step, struct error *refusal);
