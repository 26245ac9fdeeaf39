/* The tree as it was at the cuts in the queue. Before a row of the tree first changes after a cut,
 * it is copied to a table of former rows, with the last cut for which it holds. An inode that was
 * made after the cut needs no copy, since its number tells. The views cut_nodes, cut_entries and
 * cut_xattrs lay the earliest copies over the tree, and so show it as the next commit has it.
 *
 * Any thread may call, with the journal's lock. */
#pragma once

#include "journal/queue.h"

/* Before an inode's attributes, extended ones or row in the backlog change. */
void former_keep_node(struct journal *journal, int64_t ino);
/* Before a name is given to an inode, or with 0, taken away. */
void former_keep_name(struct journal *journal, int64_t parent, const char *name, int64_t ino);

/* Whether the inode has a change that waits in the queue. */
bool former_has_change(struct journal *journal, int64_t ino);
/* Whether the name was in use at a cut in the queue, and has changed since. */
bool former_has_name(struct journal *journal, int64_t parent, const char *name);
/* Whether the directory or one above it has moved since such a cut. */
bool former_has_other_path(struct journal *journal, int64_t directory);
/* Whether the inode had that content at such a cut, and has changed since. */
bool former_has_version(struct journal *journal, int64_t ino, int64_t version);

/* For when the cuts between these two have left the queue. */
void former_forget_between(struct journal *journal, struct queued_cut before, int64_t after);

/* For a side connection that has not begun to read. From now on, tree.h and changed_names.h show it
 * the next commit. SQLite would copy all of such a view for the right side of a LEFT JOIN. */
struct error *former_show_next_commit(struct journal *side);
