/* A temporary clone of a directory, in which a program can work. With a mount, the program works
 * in the clone itself. Without one, it gets a copy of that on the local disk, and what it has
 * changed there is then made in the clone. See ops/job.h for who calls. */
#pragma once

#include "ops/job.h"
#include "ops/workspace.h"

struct private_copy {
    int64_t clone;
    char *path; /* for the program */

    struct hold *hold;
    struct workspace workspace;
    json_t *files;        /* the entries of the local copy, as the clone has them */
    json_t *basis;        /* what the volume must have for that copy to be used again */
    int64_t next_listing; /* steady */
};

/* It is empty, or was ended. A local copy that the volume's directory still equals is used again.
 */
struct error *private_copy_begin(const struct job *job, const struct location *directory,
                                 struct private_copy *copy);
/* For a program that has succeeded: afterwards the clone has its changes. */
struct error *private_copy_collect(const struct job *job, const struct location *volume,
                                   struct private_copy *copy);
/* Lets go of the clone. */
void private_copy_end(struct private_copy *copy);

void private_copy_clear(struct private_copy *copy);
#define AUTO_PRIVATE_COPY __attribute__((cleanup(private_copy_clear))) struct private_copy
