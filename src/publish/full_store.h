/* The way out of a store that is too full for a record: files that were deleted go before theirs.
 * The publishing thread calls, between commits and without the journal's lock. */
#pragma once

#include "content/content.h"
#include "publish/options.h"
#include "remote/remote.h"

/* Sets *relieved if there was anything to delete. */
struct error *relieve_full_store(struct remote *remote, struct content *content,
                                 const struct publish_options *options, atomic_uint *followups,
                                 bool *relieved);
