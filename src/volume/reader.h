/* The follower that serves reading commands without a mount. Its journal holds nothing of its own.
 * The daemon's main thread calls. */
#pragma once

#include "volume/volume.h"

/* As volume_open, with the journal in config->journal. That is begun anew if the records which it
 * needs next have been pruned. */
struct error *reader_open(struct volume *volume, const struct config *config);
