/* The start of a promotion: it notes what is meant, and stores that as an operation. See ops/job.h
 * for who calls. */
#pragma once

#include "ops/job.h"

/* The options of the command promote. Texts are as they were typed, or NULL. `after` is absolute.
 */
struct promote_options {
    char *sha256, *size, *mtime, *after, *replace_sha256;
    gboolean replace, keep, assume_closed;
    bool spares_directory; /* only a tree may replace one */
    json_t *manifest;      /* from promotion_read_manifest */
};

/* The file may be NULL. */
struct error *promotion_read_manifest(const char *file, json_t **manifest);

/* The paths are absolute. Gives the job its id, and the plan for promotion_run. If a process is
 * at work on the same promotion, those are that one's. A job that somebody watches gets its id
 * before the source is hashed. */
struct error *promotion_plan(struct job *job, const struct promote_options *options,
                             const char *source, const char *target, json_t **plan);
