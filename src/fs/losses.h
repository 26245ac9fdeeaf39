/* Keeps anything from saying "done" of a directory that lacks a file's last write.
 *
 * A write that the state disk loses after its close is a loss, of which the writer may never hear.
 * Until that name is made anew, emptied or deleted, or its directory is removed, the directories
 * above it get no marker, are not renamed or copied and, in a clone, are not committed. The loss
 * goes along with the file's old content to any name that it gets. All else goes on.
 *
 * The journal has the losses. This owns only whether there may be any, so that a volume without one
 * pays nothing. Any thread may call, with the journal's lock unless a function says otherwise. */
#pragma once

#include "fs/fs.h"

/* Free it with g_free. */
struct losses *losses_new(struct journal *journal);
bool losses_are_possible(const struct fs *fs);

/* For each name that the file has. */
void losses_add(const struct fs *fs, int64_t ino);
/* A NULL name stands for all that are right in the directory. */
void losses_end(const struct fs *fs, struct tree_name name);
bool losses_has(const struct fs *fs, int64_t ino);

/* Fails if the inode is a file whose write was lost, or a directory above one. */
struct error *losses_check_whole(const struct fs *fs, int64_t ino);
/* Fails if the name is a marker with a loss in its scope. */
struct error *losses_check_marker(const struct fs *fs, struct tree_name name);
/* The same for all names of a file. */
struct error *losses_check_names(const struct fs *fs, int64_t ino);

/* After a rename or a link has given a node that name. `lost` is what losses_has said before. */
struct error *losses_note_name(const struct fs *fs, struct tree_name name, const struct node *node,
                               bool lost);

/* Both are for all names of a file, and are called without the lock. */
struct error *losses_end_file(const struct fs *fs, int64_t ino);
struct error *losses_check_file(const struct fs *fs, int64_t ino);
