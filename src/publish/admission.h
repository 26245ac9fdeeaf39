/* How a writer gets the right to commit, and gives it up: it catches up, takes the claim, learns
 * what the store can do and finishes the commit that it finds unfinished.
 *
 * Only the publishing thread calls, without the journal's lock. */
#pragma once

#include "publish/parts.h"
#include "remote/claim.h"

/* Before a commit: reads the store's clock, and probes it unless that has been done. */
struct error *admission_probe(const struct publish_parts *parts, bool *probed);

/* Fails with ERROR_CLAIM_REFUSED if another writer has the store, so that trying again cannot help.
 */
struct error *admission_claim(const struct publish_parts *parts, struct claim *claim, bool *probed);
/* Unless the state has unpublished changes: then nobody may write past them. */
struct error *admission_release(const struct publish_parts *parts);
