/* The command inbox: which files of a directory have stopped growing, and when each is tried. It
 * keeps nothing across a restart, since a file that is still there has not been processed. See
 * ops/job.h for who calls. */
#pragma once

#include "ops/inbox_file.h"

/* Goes on until an error that trying again cannot mend, unless it is to look only once. The job's
 * timeout is for each wait for the store. */
struct error *inbox_run(const struct job *job, struct inbox *inbox);
