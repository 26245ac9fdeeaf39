/* Parked files that cuts leave out, so that many of them do not make every commit large.
 *
 * A file can be shelved if no other change depends on it: it has one name, no other file lies under
 * that name on the store, it lies under no other name there, it is neither withheld nor part of
 * an operation, and it is no marker and does not wait for one. The column backlog.shelf then has
 * its directory, since markers above must still wait for it, and a directory's move must take it
 * along.
 *
 * Only the publisher's thread changes this, with the journal's lock. Arrays are of int64_t. */
#pragma once

#include "journal/journal.h"

/* If at least so many parked inodes are not on the shelf, puts there those that can be. */
void shelf_fill(struct journal *journal, int64_t at_least);

/* The directories that have shelved files. */
GArray *shelf_directories(struct journal *journal);

/* The rest take files from the shelf, so that the next cut has them. */

/* So many of those above an inode. Returns the last of them, or 0 if no more follow. */
int64_t shelf_take_next(struct journal *journal, int64_t after, int64_t count);
void shelf_take_changed(struct journal *journal, int64_t cut);
void shelf_take_directory(struct journal *journal, int64_t directory);
void shelf_take_all(struct journal *journal);
