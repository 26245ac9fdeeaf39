/* Whether a guest may commit a clone. The kernel has checked each change against the clone's modes
 * and the groups that they had then, so this checks the result against those that hold now.
 *
 * Owns nothing. Called with the journal's lock. */
#pragma once

#include "journal/clones.h"
#include "model/guest.h"

/* As the functions of these names in journal/clones.h give them. */
struct clone_changes {
    const GPtrArray *lost, *gained, *directories;
    const GArray *touched;
};

/* Comes before any change. What is bound to be a conflict is left to that. */
struct error *merge_check_rights(struct journal *journal, const struct guest *guest,
                                 const struct clone *clone, struct clone_changes changes);

/* Cuts a path of a commit, which starts with "/", down to what the guest can list both in the clone
 * and in its original. */
char *merge_path_in_sight(struct journal *journal, const struct guest *guest,
                          const struct clone *clone, const char *path);
