/* Tells a successor which inodes the store has refused to close.
 *
 * A mode has no step, so no note says that it is still owed. Each such inode has an empty file in
 * .stagefs/unclosed instead. One that is left over only has a mode set once more.
 *
 * It keeps no state. The publishing thread calls, without the journal's lock. */
#pragma once

#include "publish/parts.h"

/* Brings those files in line with the journal's debts. Comes before the commit's note. */
struct error *unclosed_tell(const struct publish_parts *parts);

/* Takes on the debts of an earlier writer, and makes a commit due for them. */
struct error *unclosed_inherit(const struct publish_parts *parts);
