/* The steps of a commit, and what each does to the mirror of the store. */
#pragma once

#include "journal/places.h"
#include "model/record.h"
#include "model/step.h"

/* Stores the outcome of a record's step and brings the mirror in line with it. */
void step_conclude(struct journal *journal, int64_t record, size_t seq, const struct step *step);

/* After a record's last step. A listing may have missed a directory before a step put something
 * there, and may have found another in its place. A move of the directory would leave that behind.
 * So the next commit looks at each such inode. Returns whether there was one. */
bool steps_revisit_orphans(struct journal *journal, const struct record *record);

/* Fills in the outcomes that step_conclude has stored. */
void steps_load_outcomes(struct journal *journal, int64_t record, GPtrArray *steps);

void steps_set_busy(struct journal *journal, const struct step *step, bool busy);
