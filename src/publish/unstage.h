/* Gives back the room of content that was staged in vain. Only the publishing thread calls, without
 * the journal's lock. */
#pragma once

#include "publish/parts.h"

/* Deletes those of the places that lie in staging, that no record names, and whose content this
 * machine still has. Sets *freed if there were any. */
struct error *unstage(const struct publish_parts *parts, const GPtrArray *places, bool *freed);
