/* The tree that the mount shows: inodes, their names and their extended attributes. */
#pragma once

#include "journal/journal.h"

bool node_get(struct journal *journal, int64_t ino, struct node *node);
void node_put(struct journal *journal, const struct node *node);
void node_delete(struct journal *journal, int64_t ino);
char *node_target(struct journal *journal, int64_t ino);
void node_set_target(struct journal *journal, int64_t ino, const char *target);

/* Inodes without a name, as int64_t. */
GArray *nodes_unlinked(struct journal *journal);

/* The inode under a name, or 0. */
int64_t entry_find(struct journal *journal, int64_t parent, const char *name);
/* NULL if there is none. */
struct entry *entry_get(struct journal *journal, int64_t parent, const char *name);
/* The true name of what has the given name on the store, or NULL. */
char *entry_name_for_stored(struct journal *journal, int64_t parent, const char *stored);
/* The entries whose names on the store have the same path_fold as `stored`. */
GPtrArray *entries_like(struct journal *journal, int64_t parent, const char *stored);
/* `folding` says that the store takes several spellings for one name. */
void entry_put(struct journal *journal, const struct entry *entry, bool folding);
/* Catches up with the names that were put before that was known. */
void entries_fold_all(struct journal *journal);
void entry_delete(struct journal *journal, int64_t parent, const char *name);
/* The same two for what a record says, which no later one has to tell. */
void entry_put_recorded(struct journal *journal, const struct entry *entry, bool folding);
void entry_delete_recorded(struct journal *journal, int64_t parent, const char *name);
int64_t entries_count_of(struct journal *journal, int64_t ino);

/* These return arrays of struct entry. entries_in goes by name; a limit of -1 is none. */
GPtrArray *entries_of(struct journal *journal, int64_t ino);
GPtrArray *entries_in(struct journal *journal, int64_t parent, const char *after, int limit);

bool tree_has_children(struct journal *journal, int64_t directory);
int64_t tree_count_subdirectories(struct journal *journal, int64_t directory);
/* Those that have been listed, or else the others, as int64_t. */
GArray *tree_subdirectories(struct journal *journal, int64_t directory, bool listed);
/* 0 for the root and for an inode without a name. */
int64_t tree_parent(struct journal *journal, int64_t ino);
/* A path to the inode as in base/path.h, or NULL if it has none. */
char *tree_path(struct journal *journal, int64_t ino);
/* The same for a directory, with each name as the store holds it. */
char *tree_stored_path(struct journal *journal, int64_t directory);
/* The inode at a path, or 0. */
int64_t tree_resolve(struct journal *journal, const char *path);

/* Other volumes inside this one: the directories, as int64_t, whose .stagefs or its newest record
 * was found on the store, and their twins in clones. One that was copied in is the user's data. */
GArray *nested_volumes(struct journal *journal);

/* Takes every name from an inode, and announces it. */
void tree_unlink_all(struct journal *journal, int64_t ino);

GBytes *xattr_get(struct journal *journal, int64_t ino, const char *name);
/* A NULL value removes it. */
void xattr_set(struct journal *journal, int64_t ino, const char *name, GBytes *value);
GPtrArray *xattrs_of(struct journal *journal, int64_t ino);
void xattrs_replace(struct journal *journal, int64_t ino, const GPtrArray *xattrs);

/* ACLs mean something only together with the mode and the owner, so they travel with those. */
enum xattr_set { XATTRS_ACLS, XATTRS_OTHERS, XATTR_SETS };

/* 0 for an empty set. */
uint64_t xattrs_fingerprint(struct journal *journal, int64_t ino, enum xattr_set set);
/* Replaces that set of `to`. */
void xattrs_copy(struct journal *journal, int64_t from, int64_t to, enum xattr_set set);

/* For this directory. Statements in the redo log may call these functions of SQL. */
void tree_add_functions(struct journal *journal);
/* For rows of parent, name, alias and ino. */
GPtrArray *entries_from(struct journal *journal, struct sqlite3_stmt *row);
