/* What the commands that make a change share: waiting, and printing the outcome. */
#pragma once

#include "cli/command.h"

#define WAITING_OPTIONS TIMEOUT_OPTION, FLAG_OPTION("json", given.json, "Print the outcome as JSON")
#define JOB_OPTIONS                                                                                \
    WAITING_OPTIONS,                                                                               \
        FLAG_OPTION("no-wait", given.no_wait, "Print an id for stagefs wait, and return")

/* Starts the clock of --timeout. With a path, the job's home is the volume that holds it, and a
 * symbolic link at its end is followed. */
struct error *job_start(struct job *job, const char *path);
/* The absolute path for a typed one, whose last name is not followed. */
char *job_path(const struct job *job, const char *typed);
/* As promotion_resume, within the job's time. */
struct error *job_resume(struct job *job, json_t *operation);
/* Prints the changes and the id, or the JSON, and returns the error as judged. */
struct error *job_report(const struct job *job, struct error *error);

/* It takes up a promotion that no process is at work on, and does not wait for that. */
struct error *show_operation(const char *path, const char *id);
