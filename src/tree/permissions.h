/* What modes, groups and ACLs let a guest do. The kernel decides that for a system call, and these
 * decide it in the same way for a command. A NULL guest is root or the mount's owner, and may do
 * anything.
 *
 * They own nothing. Any thread calls them, with the journal's lock, in the transaction that acts on
 * the answer. Rights are R_OK, W_OK and X_OK, and paths are from the root. */
#pragma once

#include <unistd.h>

#include "journal/tree.h"
#include "model/guest.h"

bool guest_owns(const struct guest *guest, const struct node *node);
bool guest_is_in_group(const struct guest *guest, uint32_t gid);
bool guest_may(struct journal *journal, const struct guest *guest, const struct node *node,
               unsigned rights);
/* Whether the sticky bit, if the directory has it, lets them take the node's name. */
bool guest_passes_sticky(const struct guest *guest, const struct node *directory,
                         const struct node *node);

enum way {
    WAY_TO_LOOK,   /* they may search each directory */
    WAY_TO_LIST,   /* they may also read each, and so can find the names by themselves */
    WAY_TO_CHANGE, /* they may search each, on a mount that is not read-only */
};

/* Whether they can get into a directory, from one of their views or from a clone of their own. */
bool guest_may_enter(struct journal *journal, const struct guest *guest, int64_t directory,
                     enum way way);

/* The others fail with ERROR_DENIED, and name no more than the path that they were given. They go
 * by what is listed so far, so call them again after a listing. */

/* The directories above a path, as far as they exist. This comes before any other answer about the
 * path, even that it is missing. */
struct error *check_way(struct journal *journal, const struct guest *guest, const char *path,
                        enum way way);
/* The way to a path, and the rights on what is there. A missing path is no error. */
struct error *check_access(struct journal *journal, const struct guest *guest, const char *path,
                           unsigned rights);
/* Whether they may write in the path's directory, or else in the nearest one that exists. That is
 * given unless `directory` is NULL. */
struct error *check_may_place(struct journal *journal, const struct guest *guest, const char *path,
                              struct node *directory);
/* Whether they may read each directory at or below a path, and have these rights on those that are
 * not empty. This does not check the way. */
struct error *check_below(struct journal *journal, const struct guest *guest, const char *path,
                          unsigned rights);

/* Cuts a path off after the first directory on it that they neither own nor may list. It starts at
 * the directory `top`. */
void guest_cut_path(struct journal *journal, const struct guest *guest, int64_t top, char *path);
