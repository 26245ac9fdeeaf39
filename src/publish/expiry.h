/* Ends the promises that keep content on the store before their time, as `gc --expire` asks. It
 * keeps no state, and any thread may call, without the journal's lock. */
#pragma once

#include "publish/parts.h"

/* Gives up the content that nothing needs and that would expire within this time: in the attic, or
 * on its way there. Adds the paths at which it lies. The next cycle deletes it. */
struct error *expire_early(const struct publish_parts *parts, int64_t within, bool dry_run,
                           GPtrArray *paths);
