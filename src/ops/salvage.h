/* Copies out of a mount the files that are not on the store, and what it has set aside, with the
 * user's own rights. See ops/job.h for who calls. */
#pragma once

#include "ops/job.h"

struct salvaged {
    size_t copied, failed;
};

/* From the mountpoint that is the job's home. No file is overwritten, and the copies survive a
 * power cut. One that cannot be copied is logged and counted. */
struct error *salvage(const struct job *job, const char *directory, struct salvaged *count);
