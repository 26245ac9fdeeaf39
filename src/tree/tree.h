/* The tree as the kernel sees it: the journal's names and attributes, with what is in memory about
 * inodes in use (inodes.h), and the word to the kernel of changes behind its back (stale.h).
 *
 * Owns a second, read-only connection to the journal, the side connection. A reader takes that
 * while somebody holds the journal, so no transaction stalls a lookup, however long it is. Its lock
 * comes after the journal's, and memory that goes with a commit changes under both. Any thread may
 * call.
 */
#pragma once

#include "store/store.h"
#include "tree/inodes.h"
#include "tree/stale.h"

struct tree;

/* Makes the root if there is none. The store only says how it spells names. */
struct error *tree_open(struct journal *journal, const struct store *store, bool read_only,
                        struct tree **tree);
void tree_close(struct tree *tree);

struct journal *tree_journal(const struct tree *tree);
const struct store *tree_store(const struct tree *tree);
struct inodes *tree_inodes(const struct tree *tree);
struct stale *tree_stale(const struct tree *tree);

/* Enters the journal or the side connection, and returns which, for reading and then for
 * journal_leave. */
struct journal *tree_enter_to_read(struct tree *tree);

/* Reads one inode as stat shows it. Its `ino` is 0 if there is none. */
struct error *tree_read_node(struct tree *tree, int64_t ino, struct node *node);
struct error *tree_read_child(struct tree *tree, int64_t parent, const char *name,
                              struct node *node);

/* The journal has the file's content now, or its draft has been given up. */
void tree_end_draft(struct tree *tree, int64_t ino);

/* From now on changes fail with EROFS, and fsync with EIO. */
void tree_freeze(struct tree *tree);
bool tree_is_frozen(const struct tree *tree);
struct error *tree_check_writable(const struct tree *tree);

/* Deletes unlinked inodes that nobody uses. With the journal's lock. */
void tree_sweep(struct tree *tree);

/* To check a permission, the kernel asks for the mode and then for the ACL. If a commit removes an
 * ACL in between, the kernel would take the old mask for the rights of the group. So for a moment
 * such an inode must be said to have an ACL that spells out its new mode. */
bool tree_has_interim_acl(struct tree *tree, int64_t ino);
void tree_end_interim_acl(struct tree *tree, int64_t ino);

/* After such commits: waits until the kernel has no use for old modes. Without any lock. */
struct error *tree_catch_kernel_up(struct tree *tree);
