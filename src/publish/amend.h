/* Fits a cut to what the store will really hold.
 *
 * A record names only content that is on the store. So a file that could not be staged keeps the
 * content that its name has there, or is left out, and is parked for a later commit. The publishing
 * thread calls, with the journal's lock. */
#pragma once

#include "publish/cut.h"

void cut_amend(const struct publish_parts *parts, struct cut *cut);
