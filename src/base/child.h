/* Helper programs that the daemon runs: ssh, or one that prints credentials. One thread at a time
 * uses a child, but any may kill it. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct child {
    pid_t pid;
    int channel;     /* a socket to its standard input and output; does not block */
    int error_pipe;  /* its standard error; -1 once that has ended */
    GString *errors; /* the end of what came from there */
};

/* Runs the words, without a shell, in "/" and in a session of its own: it has no terminal to ask
 * questions on, and Ctrl-C does not end it while the daemon still needs it. */
struct error *child_start(char *const *words, struct child *child);

/* Waits until the channel can be read or the steady deadline passes. Collects errors meanwhile. */
bool child_await_output(struct child *child, int64_t deadline);

/* Waits for it to end by itself. Returns its exit status, or -1 after a signal or the deadline. */
int child_await_exit(struct child *child, int64_t deadline);

/* The last lines of its standard error, as one line that is safe to print. */
char *child_last_errors(const struct child *child);

/* Kills it with all that it has started. */
void child_kill(const struct child *child);
/* Kills it too. */
void child_clear(struct child *child);
