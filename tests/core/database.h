/* Spares SQLite work that is the same in every run, and that no run can tell from the real thing.
 */
#pragma once

/* Before the first run, in the process that starts them. */
void database_prepare(void);
