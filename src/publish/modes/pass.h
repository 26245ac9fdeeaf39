/* Closes .stagefs, and once, whatever else lies on the store more openly than the mount shows it.
 *
 * While that pass is due, .stagefs has the sticky bit, so that a mount without local state knows.
 * Its position is in the journal. The publishing thread calls, without the journal's lock. */
#pragma once

#include "publish/parts.h"

/* Closes .stagefs. If that was open, the rest of the store may be too, as after an older release or
 * a copy without modes, and a pass over all directories becomes due. */
struct error *mode_pass_begin(const struct publish_parts *parts);

/* Does the next few directories of a pass that is running. */
struct error *mode_pass_continue(const struct publish_parts *parts);
