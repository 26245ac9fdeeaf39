/* Transactions as their user's process sees them. See ops/job.h for who calls. */
#pragma once

#include "ops/job.h"

/* Makes an empty clone that lasts as long as the hold. The caller reaches it through
 * location_of_clone. */
struct error *scratch_clone_begin(const struct job *job, const struct location *volume,
                                  struct hold **hold, int64_t *id);

/* Commits a clone on the job's home, and waits. `command` is the author in history, or NULL. */
struct error *transaction_merge(struct job *job, int64_t id, const char *command, bool dry_run);
