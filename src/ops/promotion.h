/* A checked move. Each of its steps looks at what is there first, so it can be run again. */
#pragma once

#include "ops/job.h"

/* A plan is a JSON object: "source", "target" and "after" as absolute paths; "source_inside" and
 * "target_inside", what they meant on their mounts; "items", the source's inventory at the start;
 * "began"; "replace", "replace_hash", "keep" and "assume_closed"; "gone" if there was no source any
 * more; and "placed_by", the id of an earlier run that has put the target there and is not done.
 * The daemon adds "confined" if its maker saw only a part of the volume. */
struct error *promotion_run(struct job *job, json_t *plan);

/* The same in a process of its own, which has no terminal and no deadline. */
struct error *promotion_run_detached(struct job *job, json_t *plan);

/* Records that the target is in the volume although this promotion has not put it there. */
struct error *promotion_count_as_applied(struct job *job);

/* Goes on with an operation from job_find, from wherever it has got to. Any other than a promotion
 * is only waited for. */
struct error *promotion_resume(struct job *job, json_t *operation);
