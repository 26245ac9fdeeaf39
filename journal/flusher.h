/* Brings the journal to the disk: it flushes SQLite's log on demand and every few seconds, and
 * moves the log into the database when it is long. It owns one thread for that.
 *
 * Any thread calls it, without the journal's lock. Its own lock is a leaf. */
#pragma once

#include "journal/journal.h"

/* For the journal of a mount, and flushes it. It stops at journal_close. Other journals are scratch
 * copies, which need no flush. */
struct error *journal_start_flusher(struct journal *journal);
void journal_stop_flusher(struct journal *journal);

/* Makes what is committed survive a power cut. Callers share flushes. */
struct error *journal_sync(struct journal *journal);

/* For db.c, as a thread enters the journal. A log that cannot grow must start afresh before its
 * reserve is used up, and those who commit would be faster than the flusher's thread. */
void flusher_backfill_if_short(struct journal *journal);
