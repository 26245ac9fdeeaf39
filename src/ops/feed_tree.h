/* The files that a feed tells of: those that lie on the store under real names, spelled as the
 * volume does, and the hard links to them that only records have.
 *
 * It goes by the mirror and not by the tree, since that is ahead of the store while a step is
 * parked or a large directory is moved. What it shows depends only on the journal's present state,
 * so a replay from a checkpoint agrees with one from the start.
 *
 * Owns the tables of journal/fed.h in a scratch journal. Its one thread calls, without the lock. */
#pragma once

#include "journal/record.h"

/* Takes stock, which reads the whole mirror. */
struct error *feed_tree_begin(struct journal *scratch);
/* Applies a record that is done, and adds its lines. The work is in proportion to those. */
struct error *feed_tree_apply(struct journal *scratch, const struct record *record);
