/* Connections to the journal whose statements are compiled before a run begins.
 *
 * Compiling them would take a quarter of each run. So runs note which statements they need, the
 * process that starts them compiles those on some connections, and later runs inherit these. A
 * single run has none, and the test that a seed always gives the same run compares the two ways. */
#pragma once

#include <glib.h>
#include <sqlite3.h>

/* These two are for the process that starts the runs: once, and before each run. */
void compiled_start(GBytes *empty_journal);
void compiled_update(void);

/* Gives a connection to an existing journal, or NULL if none is left. */
sqlite3 *compiled_connect(const char *path);
