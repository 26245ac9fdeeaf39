/* How a job reads and writes files: by system calls on a local disk or a mount, and through the
 * daemon in a volume that it reaches without a mount. See ops/job.h for who calls. */
#pragma once

#include "ops/export.h"
#include "ops/job.h"

/* An export from a located volume, mounted or not. The path in `what` is not used. `at` is a past
 * moment or NULL. The sink is not ended. */
struct error *job_read(const struct job *job, const struct location *volume, struct export what,
                       const char *at, struct sink *sink);
/* The same for the entries alone. Sets *entries after an error too. */
struct error *job_list(const struct job *job, const struct location *volume, struct export what,
                       json_t **entries);

/* A sink for a free name in a clone. */
struct error *job_write(const struct job *job, const char *path, struct sink **sink);

/* Leaves the location empty for a path that system calls can reach. */
struct error *job_locate_unmounted(const struct job *job, const char *path,
                                   struct location *location);
