/* The writer's thread: what a cycle does, and what follows when it fails.
 *
 * Owns the claim, the schedule and the refusals that are not yet due for another try, which only
 * the publishing thread touches; writer_start runs before that thread exists. Nothing is called
 * with the journal's lock. */
#pragma once

#include "publish/checkpointer.h"
#include "publish/requests.h"
#include "publish/sweeper.h"

struct writer *writer_new(const struct publish_parts *parts, struct requests *requests,
                          struct sweeper *sweeper, struct checkpointer *checkpointer);
void writer_free(struct writer *writer);

/* The first contact, which may be tried again unless it fails with ERROR_CLAIM_REFUSED. */
struct error *writer_start(struct writer *writer);
/* Returns after requests_stop. */
void writer_run(struct writer *writer);
