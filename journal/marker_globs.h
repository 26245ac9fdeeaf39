/* The globs of marker= that are in force, in the form of model/marker.h.
 *
 * They are the writer's own, and for as long as a backlog lasts also those of the mounts that made
 * it. Records carry them, so followers and successors have them too. Called with the journal's
 * lock. */
#pragma once

#include "journal/journal.h"
#include "model/marker.h"

/* Valid until the lock is given up. */
const char *marker_globs(struct journal *journal);
void marker_globs_set(struct journal *journal, const char *globs);
/* For a writer whose options have these. */
void marker_globs_update(struct journal *journal, const char *own);

/* What a name in a directory of the tree is, or would be. */
struct marker marker_in(struct journal *journal, int64_t directory, const char *name);
