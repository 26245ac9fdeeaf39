/* Keeps a writer that was replaced from changing the store.
 *
 * A record's number fences commits, but not the steps of one that is under way. So steps are sent
 * only under a lease, which is renewed by seeing that no successor has left its mark, and a
 * successor waits that lease out. On a store that renames, deletions also go through the writer's
 * own trash directory, which a successor removes: that stops one that was sent and is delayed.
 *
 * All functions are called without the journal's lock. */
#pragma once

#include "journal/record.h"
#include "publish/publisher.h"

/* The length for the next record: the configured one, unless the store is too slow for that. */
int64_t fencing_next_lease(const struct publisher *publisher);

/* For struct lease. */
struct error *fencing_renew(void *publisher);

/* As with_retries, with each attempt under the lease. */
struct error *with_leased_retries(struct publisher *publisher,
                                  struct error *(*attempt)(void *context, unsigned number),
                                  void *context);

/* Marks the newest commit as this writer's to finish and to follow. `holder` is the writer that
 * had that right. */
struct error *fencing_displace(struct publisher *publisher, const struct record_head *head,
                               const char *holder);

/* Waits until no earlier writer can still send a step of the unfinished commit. */
struct error *fencing_await_lease(struct publisher *publisher);

/* Only for a writer that holds the claim, or is about to. */
struct error *trash_open(struct publisher *publisher);
struct error *trash_empty(struct store *store, const char *writer);
struct error *trash_close(struct store *store, const char *writer);
/* Closes that of a writer whose commit is unfinished, and takes over what is in it. */
struct error *trash_inherit(struct publisher *publisher, const char *writer);

/* The key of a name in this writer's trash. A store that is too full has it beside the trash. */
char *trash_slot(const struct publisher *publisher, const char *name);
/* Moves a file there. The error is ERROR_RETRYABLE if the trash is gone. */
struct error *trash_move(struct publisher *publisher, const char *path, const char *slot);
