/* Content that has no reference and is leaving the store. The mirror still has its places, so only
 * this keeps a restore from building on it. All is called with the journal's lock. */
#pragma once

#include "journal/journal.h"

/* A version only moves down this list. */
enum doom {
    DOOM_NONE,
    DOOM_PLANNED,  /* the commit under way deletes its last copy */
    DOOM_GIVEN_UP, /* no promise keeps it, whatever its names in the attic say */
    DOOM_DELETED,  /* it has left a full store, and no record says so yet */
};

enum doom doom_of(struct journal *journal, int64_t version);
void doom_version(struct journal *journal, int64_t version, enum doom doom);
/* Those that are at least given up, as int64_t. */
GArray *doomed_for_good(struct journal *journal);
/* For a commit that is done. What the store has refused to delete may be restored again. */
void doomed_end_commit(struct journal *journal);
