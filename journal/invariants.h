/* What holds of a journal after every transaction, and so after every crash.
 *
 * J1   SQLite's own integrity check passes, and the journal is not behind its flush mark.
 * J2   The tree is a tree. Each name is a linked inode's and lies in a linked directory. The root
 *      has no name, any other linked directory has one, and all can be reached from the root.
 * J3   A file's link count is the number of its names. In the writer's tree, a directory's is two
 *      more than the number of its subdirectories, unless some of those were found on the store.
 * J4   Just the regular files have a version, which exists and has their size. A linked one without
 *      is unborn, and has a draft or a pending seal. Just the symbolic links have a target.
 *      Extended attributes belong to an inode.
 * J5   A version's own bytes are at its home. The table `small` has all of those whose home is the
 *      journal, and none without a version. Checksums, once known, cover every block.
 * J6   A layer can be read. Its base and its sources exist and are long enough, its extents lie
 *      within it and do not overlap, and no chain of bases is a loop. A whole version has neither,
 *      and one whose home is the store is whole.
 * J7   contents.refs is the number of references from nodes, former nodes, layers and the table
 *      `refs`, and each row of that names a version.
 * J8   The mirror is a tree of directories. A directory has no content, anything else has, and an
 *      upload has its id and its target.
 * J9   The backlog's columns fit its states. It covers every difference between the tree and the
 *      mirror: once the writer's commit is done, an inode that is not in it lies on the store under
 *      one of its names, with its content.
 * J10  Records are numbered without a gap and take in events in order. All but the newest are done,
 *      the journal has the text of one that is not, and each step belongs to a record.
 * J11  An inode belongs to the same clone as its directory, unless it is a clone's root. Clones and
 *      snapshots have their roots, and nothing belongs to one that is gone.
 * J12  Every counted number of an inode, a version or a draft is below the setting id_bound.
 * J13  Each event that tells of a fact has that fact (see facts.h), and no fact is of a later event
 *      than the last.
 * J14  Each former row holds for a cut in the queue. In the tree of the oldest cut, too, link
 * counts match the names. */
#pragma once

#include "journal/journal.h"

/* Adds a string such as "J3: inode 7 has 2 links and 1 names" for each violation, up to a few of
 * each kind. It reads every row, so a daemon does not call it. Called without the lock. */
struct error *journal_check(struct journal *journal, GPtrArray *violations);
