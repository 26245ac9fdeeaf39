/* Looking up, making, moving and removing names. fs.h has what front ends call; these are the
 * same rules for a batch. They own nothing, and are called with the journal's lock. */
#pragma once

#include "fs/fs.h"

/* Checks the name, and lists its directory if that is due. Without any lock. */
struct error *visit_parent(const struct fs *fs, struct tree_name name);

/* A clone and the published tree share no inode. */
struct error *check_same_tree(const struct node *node, const struct node *directory);
const char *op_of_making(uint32_t mode);

/* The directories, and one that is replaced, must have been visited. */
struct error *make_now(const struct fs *fs, const struct actor *actor, struct tree_name name,
                       const struct new_node *what, struct node *node);
struct error *link_now(const struct fs *fs, const struct actor *actor, int64_t ino,
                       struct tree_name name, struct node *node);
struct error *rename_now(const struct fs *fs, const struct actor *actor, struct tree_name from,
                         struct tree_name to, unsigned flags);
