/* The start of a promotion: it fixes which version is meant, and stores that as an operation. See
 * ops/job.h for who calls. */
#pragma once

#include "ops/job.h"

/* The options of the command promote. Texts are as they were typed, or NULL. */
struct promote_options {
    char *sha256, *size, *mtime, *manifest, *after, *replace_sha256;
    gboolean replace, keep, assume_closed;
};

/* The paths are absolute. Gives the job its id, and the plan for promotion_run. */
struct error *promotion_plan(struct job *job, const struct promote_options *options,
                             const char *source, const char *target, json_t **plan);
