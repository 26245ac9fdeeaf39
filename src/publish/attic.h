/* What goes to the attic, and when it may leave. It keeps no state. */
#pragma once

#include "publish/cut.h"

/* Once the cut is amended: adds content that is about to lose its last name, while something here
 * still needs it or `keep` holds it. What only `keep` holds lies there once for each hash. It takes
 * the journal's lock for a moment at a time, and dooms what it lets go, so that this gets no new
 * reference. */
struct error *cut_fill_attic(struct journal *journal, struct cut *cut, int64_t keep);

/* With the journal's lock: the places in staging and the attic that are spent at the wall time
 * `now`: nothing needs their content, and no promise keeps it. */
GPtrArray *attic_spent_places(const struct publish_parts *parts, int64_t now);
