/* Sends content to the attic that is about to lose its last name, while something here still needs
 * it or `keep` holds it. What only `keep` holds lies there once for each hash. The publishing
 * thread calls, with the journal's lock, once the cut is amended. */
#pragma once

#include "publish/cut.h"

void cut_fill_attic(struct journal *journal, struct cut *cut, int64_t keep);
