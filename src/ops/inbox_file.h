/* Processes one file of an inbox. The command's result and the file's move are one transaction,
 * under the condition that the file still has the content which the command has seen. See ops/job.h
 * for who calls. */
#pragma once

#include <signal.h>

#include "ops/private_copy.h"

struct inbox {
    /* Absolute paths on one volume. Without an archive, a file is deleted once it is done. Without
     * `failed`, it stays if its command fails. */
    const char *directory, *output, *archive, *failed;
    char **command;
    int64_t stable; /* how long a file must have stayed as it is */
    bool once, relative;
    /* Hears of each file that has left the directory on the store too. `to` may be NULL. */
    void (*report)(const char *outcome, const char *path, const char *to);

    /* One that has come, and ends the work before the next command. A handler may set it. */
    volatile sig_atomic_t signal;
};

/* `seen` is the file's entry, and `result` as for private_copy_begin. Gives
 * ERROR_SOURCE_CHANGED if it is another file by now, or another process has it, ERROR_CANCELLED if
 * the command has failed, and ERROR_CANNOT_RUN if that could not be started. */
struct error *inbox_process(struct job *job, struct inbox *inbox, json_t *seen,
                            struct private_copy *result);
