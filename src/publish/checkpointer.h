/* The writer's side of checkpoints: making them beside its commits, and deleting what they have
 * made unnecessary. Nothing is deleted before a finished commit has announced its replacement.
 *
 * Owns a thread of low priority, and under a leaf lock the fact that a checkpoint is being made:
 * one at a time is. All is called without the journal's lock. */
#pragma once

#include "publish/parts.h"

struct checkpointer *checkpointer_new(const struct publish_parts *parts);
/* Waits for the background, so cancel the store first. No commit may be under way. After this it is
 * freed with g_free. */
void checkpointer_stop(struct checkpointer *checkpointer);

/* For any thread: see publisher_write_checkpoint. */
struct error *checkpointer_write(struct checkpointer *checkpointer, struct journal *source,
                                 int64_t base);

/* These two are for the publishing thread, between commits. The second deletes no record before the
 * given time of clock_boot, since that frees its number. */
struct error *checkpointer_start_if_due(struct checkpointer *checkpointer);
struct error *checkpointer_prune(const struct publish_parts *parts, int64_t not_before);
