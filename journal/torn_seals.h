/* Format 1 sealed a file before its spool file was flushed, and listed such seals with the length
 * of SQLite's log before each. After a power cut their bytes may be missing. Only the migration
 * calls this, before any other thread has the journal. */
#pragma once

#include "journal/journal.h"

/* Flushes the files of those seals, and gives the versions whose bytes are wrong, as int64_t. If
 * there are any, it gives the length of the log before the first too. */
struct error *torn_seals_find(struct journal *journal, GArray *versions, int64_t *frames);

/* While the database is not connected: keeps a copy of the journal, and cuts its log to
 * that length. That is a prefix of what was done, with everything that was flushed. */
struct error *torn_seals_undo(const struct journal *journal, int64_t frames);

/* For seals that are left because another program has moved the log into the database: sets their
 * files aside, so that reading them fails. */
struct error *torn_seals_set_aside(const struct journal *journal, const GArray *versions);
/* In the migrated journal. */
void torn_seals_report(struct journal *journal, const GArray *versions);
