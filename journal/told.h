/* What the records have last said of an inode's checksums and extended attributes, where that is
 * much, so that the next need only tell the difference. See docs/format.md.
 *
 * The tree cannot serve for this: the writer's is ahead of the records, and a follower drops a file
 * that it has seen replaced on the store. Any thread, with the journal's lock. */
#pragma once

#include "journal/journal.h"
#include "model/record.h"

/* For a record that is about to be encoded: mark what earlier records have. `ino` has the version.
 */
void told_omit_sums(struct journal *journal, int64_t ino, struct record_version *item);
void told_omit_xattrs(struct journal *journal, struct record_node *item);

/* For a record that has been decoded: fills in what it has left out. */
void told_complete(struct journal *journal, const struct record *record);

/* For a complete record, in the transaction that prepares or applies it. */
void told_note(struct journal *journal, const struct record *record);
/* For when a prepared record is abandoned. All is then told once more. */
void told_forget(struct journal *journal);
