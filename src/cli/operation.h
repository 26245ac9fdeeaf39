/* What the commands that make a change share: waiting, and printing the outcome. */
#pragma once

#include "cli/command.h"

struct waiting {
    char *timeout;
    gboolean json, no_wait, dry_run;
};

static inline void waiting_clear(struct waiting *waiting)
{
    g_free(waiting->timeout);
}
#define AUTO_WAITING __attribute__((cleanup(waiting_clear))) struct waiting

#define WAITING_OPTIONS(waiting)                                                                   \
    TIMEOUT_OPTION((waiting).timeout),                                                             \
        FLAG_OPTION("json", (waiting).json, "Print the outcome as JSON")
#define JOB_OPTIONS(waiting)                                                                       \
    WAITING_OPTIONS(waiting),                                                                      \
        FLAG_OPTION("no-wait", (waiting).no_wait, "Print an id for stagefs wait, and return")

/* Starts the clock of --timeout. With a path, the job's home is the volume that holds it. */
struct error *job_start(struct job *job, const struct waiting *waiting, const char *path);
/* Prints the changes and the id, or the JSON, and returns the error as judged. */
struct error *job_report(const struct job *job, const struct waiting *waiting, struct error *error);

struct error *show_operation(const char *path, const char *id, bool json);
