/* Keeps a journal and a store in step: a writer publishes commits, and a follower applies them.
 *
 * Owns the publishing thread and the modules of this directory, and has no lock of its own. One
 * thread makes, starts, stops and frees it, and any thread may call the rest. Nothing is called
 * with the journal's lock. */
#pragma once

#include "publish/borrowed.h"
#include "publish/repair.h"

struct publisher;

/* Free it after an error too. */
struct error *publisher_new(struct remote *remote, struct tree *tree, struct content *content,
                            struct listings *listings, const struct publish_options *options,
                            struct publisher **publisher);

/* Catches up with the store and, for a writer, claims it; then goes on in the background. A state
 * that knows its volume also starts while the store is down. */
struct error *publisher_start(struct publisher *publisher);

/* Asks for all changes so far to be published now, and for parked steps to be tried once more. */
int64_t publisher_request(struct publisher *publisher);

/* Waits for a request. At the steady deadline the error has ERROR_IN_PROGRESS, and one may wait
 * again. Steps that are still parked are ERROR_PERMANENT. */
struct error *publisher_await(struct publisher *publisher, int64_t request, int64_t deadline);

/* Gives up the claim if everything is published, waiting until the steady deadline at most, and
 * ends the background work. Cancels the store. */
void publisher_stop(struct publisher *publisher, int64_t deadline);
void publisher_free(struct publisher *publisher);

/* As borrowed_find. Publishing ends the borrowing, so none is found while the store is known to
 * take nothing. */
struct error *publisher_find_borrowed(struct publisher *publisher, int64_t ino,
                                      struct borrowed *borrowed);

/* Uploads a file again that is missing or changed under a path of the store, from the cache or from
 * another copy, with the next request. Sets *ino unless there is no such copy. */
struct error *publisher_repair(struct publisher *publisher, const char *path,
                               enum repair_source furthest, int64_t *ino);

/* Names what has expired in the attic and what was left in staging, by this writer or by any. */
struct error *publisher_find_garbage(struct publisher *publisher, bool any_writer,
                                     GPtrArray **garbage);

/* As expire_early. */
struct error *publisher_expire(struct publisher *publisher, int64_t within, bool dry_run,
                               GPtrArray *paths);

/* Makes the next request sweep staging too, and free what has expired by this machine's clock
 * alone. */
void publisher_plan_sweep(struct publisher *publisher, bool any_writer);

/* Once that request is served: fails unless the sweep, and the deletion of history, are done. */
struct error *publisher_check_swept(struct publisher *publisher);

/* Writes a full checkpoint of the last commit that is done, or else the base of the given commit,
 * from the publisher's journal or a replayed one. The next request announces it, and deletes what
 * it replaces. Fails with ERROR_UNPUBLISHED if the journal holds more than that base, or if the one
 * before is still to be announced. */
struct error *publisher_write_checkpoint(struct publisher *publisher, struct journal *source,
                                         int64_t base);

struct publish_status {
    bool fenced, committing;
    bool refused;          /* the problem will not go away by itself */
    char *problem;         /* why the store cannot be reached or written, or NULL */
    int64_t problem_since; /* wall time */
    int64_t bytes_sent, steps_done, steps_total;
};

struct publish_status publisher_status(struct publisher *publisher);
/* A copy of that problem, or NULL. */
struct error *publisher_problem(struct publisher *publisher);
