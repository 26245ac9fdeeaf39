/* One request's worth of staging: a file, an object or a pack. A job belongs to the worker that
 * runs it, which does so without the journal's lock. */
#pragma once

#include "content/need.h"
#include "publish/parts.h"

struct stage_member {
    const struct place *wanted;
    struct place *staged;
    struct error *error;
};

enum stage_job_kind {
    STAGE_PACK,
    STAGE_FILE,
    STAGE_SOLE_FILE, /* nothing else in the commit touches a file */
    STAGE_COPY,      /* an earlier job has the same version, and may take its spilled piece */
};

struct stage_job {
    enum stage_job_kind kind;
    GPtrArray *members; /* only a pack has more than one */
    char *name;
    int64_t size;
    struct need need;   /* of its first member */
    bool settles;       /* the staged file is now the only whole copy */
    bool is_refused;    /* as a whole */
    bool keeps_failing; /* and so counts as refused */
};

struct stage_job *stage_job_new(enum stage_job_kind kind);
void stage_job_free(void *job);

/* Gives each member a staged place or an error, unless it fails with ERROR_RETRYABLE or
 * ERROR_NOT_WANTED. */
struct error *stage_job_run(const struct publish_parts *parts, struct stage_job *job);
