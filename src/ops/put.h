/* What put does where it is no promotion: for standard input, which can be read only once, and for
 * a target in a clone, which is not on the store. See ops/job.h for who calls. */
#pragma once

#include "ops/job.h"

struct put {
    const char *source; /* absolute, or NULL for standard input */
    const char *sha256; /* that it must have, or NULL */
    bool replace;
};

/* The job's home is the target. */
struct error *put_in_one_batch(struct job *job, const struct put *put);
