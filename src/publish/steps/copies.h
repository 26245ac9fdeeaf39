/* Makes sure of the copies in a half-moved directory, before a marker vouches for them and before
 * their sources are deleted. Somebody may have tidied them away while the move was interrupted.
 *
 * Keeps no state, and adds to the writer's follow-ups. Called without the journal's lock. */
#pragma once

#include "plan/obstacles.h"
#include "publish/parts.h"

/* These two come before a wave, on the publishing thread. The first adds an obstacle for each copy
 * that is missing in the scope of a marker among the steps. It skips the directories in `seen`,
 * and adds to those. */
struct error *copies_check_for_markers(const struct publish_parts *parts, struct step **steps,
                                       size_t count, GHashTable *seen, struct obstacles *obstacles);
/* Says whether any of these deletions is in a directory that moves, and so needs copies_await. */
struct error *copies_are_concerned(struct journal *journal, struct step **steps, size_t count,
                                   bool *concerned);

/* For a file's deletion. Fails with ERROR_WAITS_FOR_OTHERS if its copy is missing. */
struct error *copies_await(const struct publish_parts *parts, const struct step *step);
