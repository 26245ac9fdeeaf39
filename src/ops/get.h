/* The command get. See ops/job.h for who calls. */
#pragma once

#include <signal.h>

#include "ops/job.h"

struct get {
    const char *target; /* a local path, absolute */
    const char *at;     /* a past moment, or NULL */
    bool replace;       /* a file may replace a file */
    bool into;          /* a file goes into the target, even if that is no directory yet */
    const volatile sig_atomic_t *interrupted;
};

/* Copies the file or the tree at the job's home. A file goes into a directory that has the target's
 * name, and so do the names of a tree if that is empty. No file has its name before all are whole
 * and on the disk. */
struct error *get_tree(const struct job *job, const struct get *get);

/* For a path of a volume that has given no entry. */
struct error *error_no_entry(const struct location *volume, const char *at);
