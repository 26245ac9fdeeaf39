/* Which markers of a cut must wait for files that it lacks, and which changes must wait for those
 * markers. It keeps no state, and only the publishing thread calls. */
#pragma once

#include "publish/cut.h"

/* With the journal's lock. Each directory that lacks a file, to the earliest turn of those. */
GHashTable *incomplete_directories(const struct publish_parts *parts, const struct cut *cut);
/* False for what is no marker. */
bool marker_must_wait(const struct cut *cut, GHashTable *incomplete, const char *path, int64_t ino);
struct error *error_marker_waits(void);
/* With the journal's lock. For a place that the cut was to have, once its inode is parked. */
void keep_turn_of_parked(struct journal *journal, const struct cut *cut,
                         const struct place *wanted);

/* The inodes that no record may have for now, each to the place of a marker that is not to arrive:
 *
 *   - those that lose a name or their content after it, since the marker is lost if the journal is.
 *     But where room is lacking, deleting is the way out.
 *   - the marker itself, if an earlier record has it, so that this one does not take it back.
 *
 * It borrows the places from the cut and from `withheld`, which has those that were taken out of
 * that, and may be NULL. */
GHashTable *inodes_behind_markers(const struct cut *cut, GHashTable *incomplete,
                                  const GPtrArray *withheld, bool lacks_room);
