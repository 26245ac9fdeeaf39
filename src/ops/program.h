/* Runs a user's program, which may see other directories in place of some. It needs the process's
 * only thread. */
#pragma once

#include "base/error.h"

#define PROGRAM_BINDS 2

struct program {
    char **words;
    const char *start; /* its working directory, as it sees that */
    /* Each `from` is bound over `to`, in this order, in a mount namespace. Unused ones are NULL. */
    struct bind {
        const char *from, *to;
    } binds[PROGRAM_BINDS];
};

struct program_end {
    int status; /* as a shell gives it */
    bool began; /* else it could not be started, and has said why */
    int signal; /* the last that this process got meanwhile and passed on, or 0 */
};

struct program_end program_run(const struct program *program);
