/* Which changes cannot be published without each other. It is pure, like the planner.
 *
 * What is left of a commit without some inodes must still be a tree, and must not touch the names
 * of those inodes. So one that is held back takes along
 *
 *   - whatever had or gets one of its names, or a name below one,
 *   - the directories above its names that are moved or deleted,
 *   - the markers that are to arrive and have one of its names in their scope, and
 *   - all members of its transactions.
 *
 * A member is known by its inode, and a transaction by its negated id. */
#pragma once

#include "plan/plan.h"

/* It borrows only the rules' turns. */
struct bonds *bonds_new(const GPtrArray *before, const GPtrArray *after,
                        const struct plan_rules *rules);
void bonds_free(struct bonds *bonds);
typedef struct bonds bonds_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(bonds_t, bonds_free)

/* A name that no place shows, such as that of a symbolic link. */
void bonds_add_name(struct bonds *bonds, int64_t id, const char *path);
/* A name of a file that is published under only one. It counts as if it were to arrive. */
void bonds_add_link(struct bonds *bonds, int64_t ino, const char *path);
/* A deleted directory in which the inode had a name. The store may never have made it. */
void bonds_add_home(struct bonds *bonds, int64_t ino, int64_t directory);
/* `moves` says that the transaction has renamed it, with all that lies below it. */
void bonds_add_member(struct bonds *bonds, int64_t transaction, int64_t ino, bool moves);

/* A transaction that cannot be whole without this file, or 0: one that has changed the file, moved
 * a directory above it, or made a marker above it. */
int64_t bonds_transaction_of(const struct bonds *bonds, const struct place *file);
/* The size of its files. */
int64_t bonds_weight(const struct bonds *bonds, int64_t transaction);

/* Adds it to `held` with all that it takes along, each with `cause` unless it is there already. */
void bonds_hold(struct bonds *bonds, int64_t id, void *cause, GHashTable *held);
/* One of its names, or NULL. */
const char *bonds_name(const struct bonds *bonds, int64_t id);
