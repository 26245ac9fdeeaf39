/* What a guest's batch may do to one name or inode, by the rules of the system calls and of cp and
 * rm. A NULL guest may do anything. The errors are plain ones, without a name.
 *
 * Owns nothing. Called with the journal's lock. */
#pragma once

#include "journal/tree.h"
#include "model/guest.h"

/* To give a name in a directory, and to take one. These check the way to the directory too. With
 * `leaves`, the node goes to another directory. */
struct error *check_may_add(struct journal *journal, const struct guest *guest, int64_t directory);
struct error *check_may_take(struct journal *journal, const struct guest *guest, int64_t directory,
                             const struct node *node, bool leaves);

/* For each inode of a tree, parents first. */
struct error *check_may_remove(struct journal *journal, const struct guest *guest,
                               int64_t directory, const struct node *node);
struct error *check_may_copy(struct journal *journal, const struct guest *guest,
                             const struct node *node);

/* Takes from a guest's copy what they could not have given it. An `exact` one gets the source's
 * group where mv would keep that. */
void limit_copy(const struct guest *guest, const struct node *source, bool exact, struct node *copy,
                GPtrArray *xattrs);
