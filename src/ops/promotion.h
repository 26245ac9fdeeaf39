/* A checked move, on which one process at a time works. See ops/job.h for who calls.
 *
 * A plan is a JSON object:
 * - "source", "target" and "after" are absolute paths. With the ending "_inside" each says what it
 *   meant on its mount, and with "_at_home" that this is the target's. A local source has an
 *   "origin", as in ops/origin.h. With "blind", no name on a mount had been looked up.
 * - "replace", "replace_hash", "keep", "assume_closed", "spares_directory" and "umask" are the
 *   options, "wish" is a hash of them and of the paths, and "began" is the wall time.
 * - "items" is the source's inventory at the start. While it is "unhashed", that is a glance or
 *   missing, and "expected" has what the options demand.
 * - "earlier" is the id of the run before, and "placed_by" that of one that has put the target
 * there and is not done. With "gone", there was no source any more.
 * - The daemon adds "confined" if its maker saw only a part of the volume. */
#pragma once

#include "ops/job.h"

/* If another process is at work on it, this waits for that, unless the job is not to wait. */
struct error *promotion_run(struct job *job, json_t *plan);

bool promotion_is_at_work(const struct job *job, int64_t id);

/* The rest is for an operation from job_find. */

bool operation_is_promotion(json_t *operation);

/* Fails unless this process may act on its paths: it has the user and the sight of its maker. */
struct error *promotion_check_heir(const struct job *job, json_t *operation);

/* Goes on with it from wherever it has got to. It is only waited for if it is no promotion, or not
 * this process's to take up. */
struct error *promotion_resume(struct job *job, json_t *operation);
