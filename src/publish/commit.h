/* One commit from its cut to its note. No real name changes before the record is on the store, and
 * all that the record needs is there before it; so recovery only ever goes forward. The states are
 * those of remote/commit_state.h.
 *
 * Owns the modules for staging and for the running of steps. Only the publishing thread commits,
 * without the journal's lock, and it must have proved its right to write. */
#pragma once

#include "publish/cut.h"
#include "publish/steps/executor.h"

/* Commits add to *followups, also when they fail. */
struct committer *committer_new(struct remote *remote, struct content *content,
                                struct uploader *uploader, struct cutter cutter,
                                atomic_uint *followups, struct step_counts *counts);
void committer_free(struct committer *committer);

/* `evacuate` is as for cut_take. */
struct error *commit_backlog(struct committer *committer, bool evacuate);
/* Writes a record that only takes or gives up the claim. */
struct error *commit_claim(struct committer *committer, bool claimed);
/* Finishes the commit that is not done, if there is one. */
struct error *commit_resume(struct committer *committer);

/* The next commit tries again to stage what the store has refused. */
void committer_forget_refusals(struct committer *committer);
