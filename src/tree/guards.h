/* What must not be changed, though its permissions allow it. These own nothing, and are called by
 * any thread with the journal's lock. */
#pragma once

#include "journal/tree.h"

bool lies_below(struct journal *journal, int64_t directory, int64_t ancestor);

/* Keeps this volume's writer out of another volume that lies inside it. All of that directory is
 * read-only, since its snapshots share their content with its plain files. */
struct error *check_outside_nested(struct journal *journal, int64_t ino);

/* Fails with EBUSY for the directory of a running `stagefs run`, and for those above it. If one of
 * them lost its name, the command's absolute paths would lead out of its clone. */
struct error *check_no_run_below(struct journal *journal, const struct node *node);

/* Both of these, and it also fails for what holds another volume. */
struct error *check_movable(struct journal *journal, const struct node *node);
