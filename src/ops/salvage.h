/* Copies out of a mount the files that are not on the store, and what it has set aside, with the
 * user's own rights. See ops/job.h for who calls. */
#pragma once

#include "ops/job.h"

/* No file is overwritten. One that cannot be copied is logged and counted. */
struct error *salvage(const struct job *job, const char *mountpoint, const char *directory,
                      size_t *copied, size_t *failed);
