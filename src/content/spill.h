/* Lets an open file outgrow the cache: its bytes move to the store as pieces, which are versions of
 * their own under staging names. A store that can append gets one growing piece, which later
 * becomes the staged file. Any other, and a file that is rewritten, gets many, which are joined
 * later: see pieces.h. No byte leaves the spool before the store has proved that it has it.
 *
 * A spill belongs to one draft. One thread at a time calls it, and holds no lock. */
#pragma once

#include "content/overlay.h"

/* The overlay must not change while one of the calls below runs. */
struct spill *spill_new(struct content *content, const struct overlay *overlay);
void spill_free(struct spill *spill);

/* Moves what was streamed, or else all of the overlay's own bytes, and gives its new extents. */
struct error *spill_run(struct spill *spill, GArray **extents);
/* Once the overlay has those: deletes the pieces that no reader is led to any more, and may empty
 * others. It then gives new extents, and is to be called again. The overlay must get new extents at
 * once, since any commit may delete a piece that only the old ones use. */
GArray *spill_limit_waste(struct spill *spill);

/* Fails once spilled bytes are lost, so that no write or seal pretends otherwise. */
struct error *spill_check(const struct spill *spill);
