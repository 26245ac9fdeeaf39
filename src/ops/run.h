/* Runs a command on a private clone of a directory, and commits that if the command succeeds. It
 * needs the process's only thread. */
#pragma once

#include "ops/job.h"

struct run {
    char **command;
    const char *directory; /* absolute */
    bool relative;         /* use no mount namespace: only relative paths lead to the clone */
    bool dry_run;
};

/* *status gets the command's exit status, as a shell gives it. The job's timeout is for the store,
 * and starts when the command has ended. */
struct error *run_in_clone(struct job *job, const struct run *run, int *status);
