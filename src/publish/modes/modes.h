/* Keeps what lies on the store no more open than it is on the mount.
 *
 * Nobody else can enter .stagefs, so content is private until it gets its name. Around that, a
 * commit closes what its record has closed before any step runs, gives each new file and directory
 * its mode before anything can be read there, and opens what its record has opened after the last
 * step. All of it follows from the record and can be run again, so it needs no steps of its own.
 *
 * Owns the other modules of this directory for one attempt at a commit. The publishing thread
 * calls, without the journal's lock. */
#pragma once

#include "publish/modes/step_modes.h"

struct modes *modes_new(struct remote *remote, struct content *content,
                        const struct record *record);
void modes_free(struct modes *modes);

struct error *modes_close(struct modes *modes);
/* For the steps in between. */
struct step_modes *modes_for_steps(const struct modes *modes);
/* `fresh` is as for step_modes_review. */
struct error *modes_open(struct modes *modes, bool fresh);
