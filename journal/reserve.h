/* The room on the disk that the journal owns ahead, so that the volume can still delete, publish
 * and mount when the disk is full. docs/architecture.md works the sizes out.
 *
 * Called with the journal's lock. */
#pragma once

#include <sys/statvfs.h>

#include "base/io.h"
#include "journal/journal.h"

/* Behind the last frame of SQLite's log. It holds the largest transaction of a commit. */
#define RESERVE_IN_LOG (16 * MIB)
/* In the database: for deletions and listings, and for the rows that publishing an inode adds. */
#define RESERVE_IN_DATABASE (2 * MIB)
#define RESERVE_FOR_INODE KIB

/* What content leaves free, so that the journal can grow. Needs no lock. */
int64_t reserve_margin(const struct statvfs *disk);

/* Renews the reserve. If that fails, only deletions and publishing may add to the journal. */
bool reserve_is_whole(struct journal *journal);

/* The rest is for this directory. */
void reserve_open(struct journal *journal);
void reserve_close(struct journal *journal);

/* SQLite has committed, and its log has so many frames now. */
void reserve_note_commit(struct journal *journal, int64_t frames);
/* Whether the log owns all of RESERVE_IN_LOG, which a small disk does not give it. */
bool reserve_covers_log(struct journal *journal);
/* Whether it has grown into its reserve, and can get that back only by starting afresh. */
bool reserve_log_is_short(struct journal *journal);
/* A backfill would otherwise cut the reserve off the database. */
void reserve_prepare_backfill(struct journal *journal);
