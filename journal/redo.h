/* The redo log, which lets many small operations share one transaction of SQLite.
 *
 * Committing costs SQLite two system calls for each page, which is most of what a small file costs.
 * So a deferred operation only appends its statements and their values to this log, in one write,
 * and leaves SQLite's transaction open. That survives a killed daemon, which is all that an
 * operation promises without fsync. The log is never flushed: a flush commits first.
 *
 *  R1. Whenever SQLite's transaction is open, it holds all of the log. After a rollback or a crash,
 *      the next one begins with a replay.
 *  R2. Entries fit only the database that they were made on. That has their epoch, a random number
 *      which starts the chain of their checksums, and the commit that takes them in changes it.
 *  R3. After a commit that keeps the epoch or fails, nothing is deferred until one has changed it.
 *      A failed one may be whole in SQLite's log, and would then come back after a crash.
 *  R4. Nothing is deferred unless SQLite's log owns the room on the disk for the commit. A flush
 *      and a new mount depend on that commit, whoever fills the disk meanwhile.
 *
 * Statements fit only their schema, so a migration to a later format must replay them first.
 *
 * For db.c and open.c, with the journal's lock. */
#pragma once

#include "journal/db.h"

#define REDO_LOG "journal.redo"

/* Loads the entries that the database lacks. With `to_write` it creates the file if need be. */
struct error *redo_open(struct journal *journal, bool to_write, struct redo **redo);
void redo_close(struct redo *redo);

/* Needs no lock. */
bool redo_has_entries(const struct redo *redo);
void redo_replay(struct redo *redo);

/* Of the running operation. redo_append returns false if SQLite has to commit it after all. */
void redo_note(struct redo *redo, const char *sql, const struct db_value *values);
bool redo_append(struct redo *redo);

/* Around SQLite's commit, and the second also after any other end of an operation. */
void redo_prepare_commit(struct redo *redo, bool defers_next);
void redo_end_operation(struct redo *redo, bool committed);
