/* Moves a large directory on an object store in several commits, each of bounded size.
 *
 * The first has the rename in its record, so the tree is never half moved. The cut stays at the
 * head of the queue meanwhile: later changes wait, and nobody is told that it is published. Each
 * commit takes the next part of a walk through the mirror, in the order of one commit's steps: all
 * copies, then the markers, then the deletions.
 *
 * It can stop anywhere. Until its old place is deleted, the directory counts as moved, and so an
 * ordinary commit does whatever is left. That is what happens if the cut has any other change, or
 * if anything is parked.
 *
 * Owns the position of the walk, which a restart does without. The publishing thread calls. */
#pragma once

#include "publish/cut.h"

struct large_move *large_move_new(int64_t commit_size);
void large_move_free(struct large_move *move);

/* For a cut that has its changed inodes, of which only `directory` is moved. Returns whether it has
 * replaced the cut's places with the next part. `side` shows the moment of the cut. */
bool large_move_take_part(struct large_move *move, struct journal *side, int64_t directory,
                          struct cut *cut);
