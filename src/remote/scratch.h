/* Removes scratch entries from the store: see journal/places.h. Keeps no state. Any thread may
 * call, without the journal's lock. */
#pragma once

#include "remote/remote.h"

/* Then forgets it. */
struct error *sweep_scratch(struct remote *remote, const char *key);
/* For a writer that has listed one of this volume's. If its maker was another, it has been
 * replaced, and may never come back for it. */
struct error *sweep_scratch_of_predecessor(struct remote *remote, const char *key);
