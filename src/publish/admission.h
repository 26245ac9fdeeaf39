/* How a writer gets the right to commit, and gives it up: it catches up, takes the claim, learns
 * what the store can do and finishes the commit that it finds unfinished.
 *
 * Owns the claim. Only the publishing thread calls, without the journal's lock. */
#pragma once

#include "publish/commit.h"

struct admission *admission_new(struct remote *remote, struct committer *committer,
                                const struct publish_options *options);
void admission_free(struct admission *admission);

/* Sets *fenced if another writer has the store, so that trying again cannot help. */
struct error *admission_claim(struct admission *admission, bool *fenced);
/* Unless the state has unpublished changes: then nobody may write past them. */
struct error *admission_release(struct admission *admission);

/* Before a commit: reads the store's clock, and probes it if it was too full for that so far. */
struct error *admission_probe(struct admission *admission);

/* See claim_contested_until. */
int64_t admission_contested_until(const struct admission *admission);
