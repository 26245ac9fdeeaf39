/* The step "move" on a store that renames, for one attempt at a commit. It changes no state of its
 * own; workers call, without the journal's lock. */
#pragma once

#include "publish/modes/step_modes.h"
#include "publish/steps/targets.h"

/* Freed with g_free. */
struct mover *mover_new(struct remote *remote, const struct targets *targets,
                        const struct conflicts *conflicts, struct step_modes *modes,
                        int64_t commit);

/* As executor_ops.run. */
struct error *mover_run(const struct mover *mover, const struct attempt *attempt);
