/* Where a time lies in history. The order of events is certain, but their times come from clocks
 * that may have been set back, or forward and back again. With the journal's lock. */
#pragma once

#include "journal/journal.h"

/* The seq of the last event that had surely happened by a time, and of the last that may have. They
 * are equal unless a clock was wrong, and -1 for a time before history begins. */
struct position {
    int64_t surely, perhaps;
};
struct position timeline_position(struct journal *journal, int64_t time);

/* The last commit that is done and holds no event after this one, or 0. */
int64_t commit_up_to(struct journal *journal, int64_t seq);

/* The time by which the clock had last recovered from going back: 0 if it never went back, and the
 * present if no commit has been made since. */
int64_t timeline_slow_until(struct journal *journal);
