/* The small steps that every change of the tree is made of. They own nothing, and are called by
 * any thread with the journal's lock. */
#pragma once

#include "journal/events.h"
#include "tree/tree.h"

/* Far below TREE_MAX_DEPTH, since renames can add depths up. */
#define MAX_NEW_DEPTH 1024

#define XATTR_CAPABILITY "security.capability"

struct tree_name {
    int64_t parent;
    const char *name;
};

/* A missing inode is ESTALE. */
struct error *node_load(struct journal *journal, int64_t ino, struct node *node);
/* The same for one that is about to be changed. */
struct error *node_load_to_change(struct journal *journal, int64_t ino, struct node *node);
/* Stores it, and adds it to the backlog. */
void node_save(struct journal *journal, const struct node *node);
/* Whether it is a directory whose rename makes the store copy all that lies below it. */
bool node_moves_file_by_file(const struct store *store, const struct node *node);

/* Gives a new inode the default ACL of its parent, and narrows node->mode by that or else by the
 * umask. */
void node_inherit_acls(struct journal *journal, int64_t parent, struct node *node, uint32_t umask);

bool name_is_reserved(struct tree_name name);
/* Whether a new entry may be made there. Gives the directory. */
struct error *name_check_new(struct journal *journal, struct tree_name name, struct node *parent);

/* Adds or removes a name and updates its directory, but not the inode. */
void name_add(struct tree *tree, struct tree_name name, const struct node *node, int64_t now);
void name_remove(struct journal *journal, struct tree_name name, const struct node *node,
                 int64_t now);
/* Removes a name for good, with its event. */
void name_unlink(struct journal *journal, const struct actor *actor, struct tree_name name,
                 struct node *node, const char *detail);

/* Paths for events, from "/". An inode without a name has none. */
char *event_path(struct journal *journal, struct tree_name name);
char *event_path_of(struct journal *journal, int64_t ino);
/* Completes an event with its actor, which may be NULL, and with the inode's content. */
void emit(struct journal *journal, const struct actor *actor, const struct node *node,
          struct event event);
