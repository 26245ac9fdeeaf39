/* The way out of a store that is too full for a record: files that were deleted go before theirs.
 * The publishing thread calls, between commits and without the journal's lock. */
#pragma once

#include "publish/parts.h"

/* Sets *relieved if there was anything to delete. */
struct error *relieve_full_store(const struct publish_parts *parts, bool *relieved);
