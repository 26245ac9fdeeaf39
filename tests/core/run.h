/* Each run has a process and a directory of its own, so that it depends on its seed alone and may
 * leave a dead daemon's memory behind. For the same reason the tests free next to nothing. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The same name in every run, since it can end up in a record. */
#define RUN_DIRECTORY "/proc/self/cwd"

/* Within a run. Notes are printed if it fails, or at once if $STAGEFS_CORE_VERBOSE is set. */

void run_note(const char *format, ...) G_GNUC_PRINTF(1, 2);
G_NORETURN void run_fail(const char *format, ...) G_GNUC_PRINTF(1, 2);
bool run_is_verbose(void);
/* Drops all that has been said since the last note began. */
void run_take_back(void);

#define REQUIRE(condition, ...) ((condition) ? (void)0 : run_fail(__VA_ARGS__))

/* A run is named by a text, and gives a number. */
typedef uint64_t run_function(const char *name);

/* Returns once the run has started, as one of as many at a time as there are processors. `result`
 * may be NULL, and is set by the time that runs_finish returns. */
void run_start(run_function *run, const char *name, uint64_t *result);

/* An empty one, in memory if possible. */
char *run_make_directory(void);

/* Makes one run in silence. Gives its notes if it fails, else NULL. */
char *run_quietly(run_function *run, const char *name);

/* Waits for all runs, and returns how many have failed since the last call. */
unsigned runs_finish(void);
unsigned runs_failed(void);
