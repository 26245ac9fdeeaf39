/* Takes what killed writers have replaced to the attic. The publishing thread calls, with
 * the journal's lock.
 *
 * Such content is wanted from the cut on, so that it is staged if the store lacks it. It steps back
 * while the cut is amended, since a name whose new content was refused must keep its old. */
#pragma once

#include "publish/cut.h"

void cut_want_rescues(struct journal *journal, struct cut *cut, int64_t keep);
/* Takes their places out of cut->after. */
GPtrArray *cut_withdraw_rescues(struct cut *cut);
/* Puts back those that have a source. The others are left for a later commit. */
void cut_admit_rescues(const struct publish_parts *parts, struct cut *cut,
                       const GPtrArray *rescues);
