/* Gives what a step makes or moves its mode, before anything can be read under the new name.
 *
 * Owns what one commit's steps need to know for that. The publishing thread makes it before they
 * run, and then its workers call, without the journal's lock. `first` says that nobody has tried
 * the step before. */
#pragma once

#include "publish/modes/policy.h"

struct step_modes;

/* After modes_close. Free it after an error too. */
struct error *step_modes_new(const struct publish_parts *parts, const struct record *record,
                             struct policy *policy, struct step_modes **modes);
void step_modes_free(struct step_modes *modes);

/* Before a step moves or keeps its source, which must be there. An error is the step's. */
struct error *step_modes_prepare(struct step_modes *modes, const struct step *step, bool first);
/* As mkdir for a step's target, and what follows once a directory is there: one that this commit
 * has made, or not. */
struct error *step_modes_mkdir(struct step_modes *modes, const struct step *step);
struct error *step_modes_finish_mkdir(struct step_modes *modes, const struct step *step, bool ours);
/* As store_make_path, for directories that have vanished from the store. */
struct error *step_modes_make_path(struct step_modes *modes, const char *path);

/* Once a step is done: whether it has given its result all of its mode. If not, notes any change
 * that is still owed. `fresh` says that no earlier attempt has run steps of this commit. */
bool step_modes_review(struct step_modes *modes, const struct step *step, bool fresh);
