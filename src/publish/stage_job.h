/* One request's worth of staging: a file, an object or a pack. A job belongs to the worker that
 * runs it, which does so without the journal's lock. */
#pragma once

#include "publish/source.h"

/* The arrays run side by side. */
struct stage_job {
    char *name;
    GPtrArray *wanted; /* struct place */
    int64_t size;
    bool is_pack;
    bool may_append; /* no earlier job has the same version, and so the same spilled piece */
    bool alone;      /* nothing else in the commit touches a file */

    struct place **staged;
    struct error **errors;
    bool settles; /* the staged file is now the only whole copy */
};

struct stage_job *stage_job_new(bool is_pack);
void stage_job_free(void *job);

/* Gives each wanted file a staged place or an error, unless it fails with ERROR_RETRYABLE. */
struct error *stage_job_run(struct stage_job *job, struct remote *remote,
                            struct uploader *uploader);
