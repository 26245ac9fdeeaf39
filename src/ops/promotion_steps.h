/* The steps of a promotion. Each looks at what is there first, so it can be run again. See
 * ops/promotion.h for the plan, and ops/job.h for who calls. */
#pragma once

#include "ops/job.h"

/* With the promotion's lock. Goes on from its state, as in a reply, and stores how far it gets. */
struct error *promotion_take_steps(struct job *job, json_t *plan, json_t *state);
