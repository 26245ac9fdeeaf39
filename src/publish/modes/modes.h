/* Keeps what lies on the store no more open than it is on the mount.
 *
 * Nobody else can enter .stagefs, so content is private until it gets its name. Around that, a
 * commit closes what its record has closed before any step runs, gives each new file and directory
 * its mode before anything can be read there, and opens what its record has opened after the last
 * step. All of it follows from the record and can be run again, so it needs no steps of its own.
 *
 * It keeps no state. The publishing thread calls, without the journal's lock. */
#pragma once

#include "publish/modes/step_modes.h"

struct error *modes_close(const struct publish_parts *parts, const struct record *record,
                          struct policy *policy);
/* `fresh` is as for step_modes_review. */
struct error *modes_open(const struct publish_parts *parts, const struct record *record,
                         struct policy *policy, struct step_modes *steps, bool fresh);
