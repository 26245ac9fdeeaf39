/* The parts of fs_apply, for a commit that has a batch too. They own nothing. The first is called
 * without any lock, and the others in an attempt: see atomic.h. */
#pragma once

#include "fs/atomic.h"
#include "fs/batch.h"

/* Lists the directories that the items name, where that is due. */
void batch_visit(const struct fs *fs, const struct batch *batch);

/* Sets *repeated if its key was applied before. The operation, unless NULL, then becomes that one.
 */
struct error *batch_find_repeat(struct journal *journal, const struct batch *batch,
                                struct operation *operation, bool *repeated);

struct error *batch_run(const struct change *change, const struct actor *actor,
                        const struct batch *batch);

/* Ends an operation whose changes are the events after `before`. */
void batch_conclude(struct journal *journal, const struct actor *actor, const struct batch *batch,
                    struct operation *operation, int64_t before);
