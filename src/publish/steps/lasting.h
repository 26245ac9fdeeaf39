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

/* Called with the error of a request, which may be NULL. It may try again, and replace the error.
 * Returns whether the store fails for this request alone. */
bool lasting_fails_alone(const struct publish_parts *parts, struct error **error,
                         struct error *(*try_again)(const void *context), const void *context);
/* Makes a refusal of such an error, which it takes. */
struct error *lasting_refusal(const struct publish_parts *parts, struct error *error);
/* Both for a step, unless that may be half done. */
void lasting_single_out(const struct attempt *attempt, struct error **error);

/* On the publishing thread, after the steps of a commit have run and its modes are set. */
void lasting_note_run(const struct publish_parts *parts, const struct error *error);
