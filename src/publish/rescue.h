/* Takes what killed writers have replaced to the attic. All of these need the journal's lock.
 *
 * Such content is wanted from the cut on, so that it is staged if the store lacks it. It steps back
 * while the cut is amended, since a name whose new content was refused must keep its old. */
#pragma once

#include "journal/rescues.h"
#include "publish/internal.h"

void cut_want_rescues(struct publisher *publisher, struct cut *cut);
/* Takes their places out of cut->after. */
GPtrArray *cut_withdraw_rescues(struct cut *cut);
/* Puts back those that have a source. The others are left for a later commit. */
void cut_admit_rescues(struct publisher *publisher, struct cut *cut, const GPtrArray *rescues);
