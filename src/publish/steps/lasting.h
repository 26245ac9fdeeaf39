/* Tells a server that fails for one name from one that fails.
 *
 * An error that may pass holds up its commit, and so all later ones. Once it has lasted, and the
 * store meanwhile does the same work for another name, the step is parked like a refused one.
 * Workers call under the lease, without the journal's lock. */
#pragma once

#include "publish/steps/executor.h"

/* So often a request must fail between two successes with another name. Throttling hits both. */
#define FAILURES_IN_TURN 3

/* Whether the error may concern one name alone, when commits have failed since that steady time. */
bool lasting_is_suspected(const struct store *store, const struct error *error, int64_t since);
/* Does with a scratch file what steps do. It needs no lease. */
struct error *lasting_try_other_name(struct store *store);

/* Called with the error of an attempt, which may be NULL. It may try the step again, and
 * replace the error. Returns whether the store fails for this step alone, which then counts as
 * refused. */
bool lasting_single_out(const struct attempt *attempt, struct error **error);

/* On the publishing thread, after the steps of a commit have run. */
void lasting_note_run(const struct publish_parts *parts, const struct error *error,
                      bool has_parked);
