/* The store's root may belong to somebody else, and then stays open when the mount's root is
 * closed, as rsync -a of a home directory does. What stagefs has put there is closed in its place.
 * Found names are left alone, since other people may use them.
 *
 * It keeps no state. The publishing thread calls, without the journal's lock. */
#pragma once

#include "publish/modes/policy.h"

/* Gives the bits that were taken from the store's root, which are all that it can get back. */
struct error *open_root_note_bits(struct journal *journal, unsigned taken, unsigned given,
                                  unsigned *bits);

/* After the closing: finds out whether the root stays open, and closes what it should hide. */
struct error *open_root_cover(const struct publish_parts *parts, struct policy *policy);
/* After the opening: once the root is as on the mount, its content is owed its own modes again. */
struct error *open_root_uncover(const struct publish_parts *parts, const struct policy *policy);
