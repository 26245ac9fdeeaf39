/* One commit from its cut to its note. No real name changes before the record is on the store, and
 * all that the record needs is there before it; so recovery only ever goes forward. Its state is in
 * the journal: see remote/commit_state.h.
 *
 * Only the publishing thread commits, without the journal's lock, and it must have proved its right
 * to write. Commits add to the follow-ups, also when they fail. */
#pragma once

#include "publish/cut.h"

/* Commits the next cut. `refusals` is as for staging_run. */
struct error *commit_backlog(const struct publish_parts *parts, GHashTable *refusals,
                             struct cut_order *order);
/* Writes a record that only takes or gives up the claim. */
struct error *commit_claim(const struct publish_parts *parts, bool claimed);
/* Finishes the commit that is not done, if there is one. */
struct error *commit_resume(const struct publish_parts *parts);
