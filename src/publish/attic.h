/* What goes to the attic, and when it may leave. It keeps no state, and is called with the
 * journal's lock. */
#pragma once

#include "publish/cut.h"

/* Once the cut is amended: adds content that is about to lose its last name, while something here
 * still needs it or `keep` holds it. What only `keep` holds lies there once for each hash. */
void cut_fill_attic(struct journal *journal, struct cut *cut, int64_t keep);

/* The places in staging and the attic that are spent at the wall time `now`: nothing needs their
 * content, and no promise keeps it. */
GPtrArray *attic_spent_places(const struct publish_parts *parts, int64_t now);
