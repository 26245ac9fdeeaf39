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
 * An executor serves one attempt at one commit. Workers run the steps, under the lease, and the
 * publishing thread calls the rest, all without the journal's lock. */
#pragma once

#include "model/record.h"
#include "publish/source.h"
#include "publish/steps/conflicts.h"

struct attempt {
    struct step *step;
    bool first;   /* nobody has tried this step before */
    bool retried; /* this executor has */
};

/* The first member of each executor's own struct. */
struct executor {
    const struct executor_ops *ops;
};

struct executor_ops {
    struct error *(*begin_wave)(struct executor *, struct step **steps, size_t count);
    /* Sets the outcome, or returns an error, which parks the step unless it is ERROR_RETRYABLE. */
    struct error *(*run)(struct executor *, const struct attempt *attempt);
    void (*free)(struct executor *);

    /* Optional: before the first step and after the last. `fresh` is as for steps_run. */
    struct error *(*begin)(struct executor *);
    struct error *(*end)(struct executor *, bool fresh);
    /* Optional: `run` only checks a deletion and leaves it pending, and this completes at most
     * DELETES_PER_REQUEST of them at once. Its errors are ERROR_RETRYABLE. */
    struct error *(*delete_many)(struct executor *, struct step **steps, size_t count);
};

#define DELETES_PER_REQUEST 500

struct executor *rename_executor_new(struct remote *remote, struct content *content,
                                     struct uploader *uploader, const struct conflicts *conflicts,
                                     const struct record *record);
struct executor *object_executor_new(struct remote *remote, struct content *content,
                                     struct uploader *uploader, const struct conflicts *conflicts,
                                     const struct publish_options *options);
