/* Tells a journal that has lost flushed changes from one that a power cut has shortened.
 *
 * SQLite silently drops its log from the first frame that fails its checksum. So each flush counts
 * itself in the journal, and once that is on the disk, in a file beside it: the flush mark. A
 * journal that is behind the mark has lost something that was flushed.
 *
 * It has no state. Functions are called with the journal's lock unless they say otherwise. */
#pragma once

#include "journal/journal.h"

#define FLUSH_MARK "flushed"
#define SET_ASIDE "set-aside"

/* Whether SQLite or a query has found the journal corrupt since it was opened. */
bool journal_is_corrupt(const struct journal *journal);

/* Where the copy lies of a journal that had lost flushed changes, until the user deletes it. Else
 * NULL. While it is there, content that the journal does not name may be the only copy. */
char *journal_damaged_copy(struct journal *journal);

/* Adds the notice of that copy unless `status` has it. Records from the store displace it. */
void damage_notify(struct journal *journal);
/* The event of that notice, or 0. */
int64_t damage_notice(struct journal *journal);

/* Without the lock. Opens such a copy to read what SQLite had dropped, as far as that is possible.
 * Whatever it answers may be wrong. */
struct error *journal_open_mended(const char *copy, struct journal **journal);
void journal_close_mended(struct journal *journal);

/* The rest is for this directory. */

struct flush_mark {
    int64_t flushes, id_bound;
};

/* Counts a flush in the journal. */
struct flush_mark flush_mark_next(struct journal *journal);
/* These need no lock. A mark that is missing or torn reads as zeros, and so raises no alarm. */
struct error *flush_mark_write(int fd, const struct flush_mark *mark);
struct flush_mark flush_mark_read(const char *directory);
/* The mark must have been read before the transaction began. */
bool journal_is_behind(struct journal *journal, const struct flush_mark *mark);

/* The name, below SET_ASIDE, of the copy for a journal that is behind this mark. */
char *damaged_copy_name(const struct flush_mark *mark);
/* While the database is not connected: copies its files to SET_ASIDE/name, unless that is there. */
struct error *damage_keep_copy(const struct journal *journal, const char *name);
/* Reports the loss, and goes on from the mark. */
void damage_record(struct journal *journal, const struct flush_mark *mark);
