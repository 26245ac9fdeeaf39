/* Keeps anything from saying "done" of a directory that lacks a file's last write.
 *
 * A write that the state disk loses after its close is a loss, of which the writer may never hear.
 * Until that name is made anew, emptied or deleted, or its directory is removed, the directories
 * above it get no marker, are not renamed and, in a clone, are not committed. All else goes on.
 *
 * The journal has the losses. This owns only whether there may be any, so that a volume without one
 * pays nothing. Any thread may call, with the journal's lock unless a function says otherwise. */
#pragma once

#include "fs/fs.h"

/* Free it with g_free. */
struct losses *losses_new(struct journal *journal);

/* For each name that the file has. */
void losses_add(const struct fs *fs, int64_t ino);
void losses_end(const struct fs *fs, struct tree_name name);

/* Fails if a loss lies below the directory. */
struct error *losses_check_below(const struct fs *fs, int64_t directory);
/* The same for the directory of a file's name, if that is a marker. */
struct error *losses_check_marker(const struct fs *fs, struct tree_name name);

/* Both are for all names of a file, and are called without the lock. */
struct error *losses_end_file(const struct fs *fs, int64_t ino);
struct error *losses_check_file(const struct fs *fs, int64_t ino);
