/* Does a promotion's work in a process of its own, which can outlast the command.
 *
 * Nothing else can keep to --no-wait and --timeout: a write to a full cache blocks in the kernel,
 * and to give a copy up would waste all that it has sent. The command only watches. The worker has
 * its user and its namespaces, and dies with it until the command has told the id and left. */
#pragma once

#include "ops/job.h"

typedef struct error *worker_function(struct job *job, void *context);

/* Gives the job the work's outcome, or as much as is known when its time is up or it is not to
 * wait. A job with neither limit does the work itself. */
struct error *worker_run(struct job *job, worker_function *work, void *context);

/* Starts the work for a job that has its id, and returns at once. */
struct error *worker_leave(const struct job *job, worker_function *work, void *context);
