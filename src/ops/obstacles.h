/* Words what keeps a command's own file from the store. Trouble with another file is told as such,
 * without that file's name. See ops/task.h for who calls. */
#pragma once

#include "ops/task.h"

/* For a parked file of the command's. It is ERROR_PERMANENT. */
struct error *obstacle_of_parked(const struct task *task, const struct parked *own);
/* The same for a path, or NULL for none, that the store has not refused itself. */
struct error *obstacle_behind_refused(const struct task *task, const char *own);

/* Says that a path, or NULL for none, is in a state such as "is not on the store yet", and what the
 * publisher's problem, which may be NULL, has to do with that. `shared` says that the problem's
 * subject is one of the command's files. */
char *obstacle_describe(const struct task *task, const char *own, const char *state,
                        const struct error *problem, bool shared);

/* Fits a status for a command that waits: adds "bytes_read_back" and, if the command is about
 * `own_files`, takes the name of any file out of "problem". */
void obstacle_fit_progress(const struct task *task, json_t *status, bool own_files);
