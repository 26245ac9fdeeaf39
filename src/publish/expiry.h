/* Decides when content that lies in staging or the attic is spent: nothing needs it, and no promise
 * keeps it. Owns the time up to which the user has vouched for this machine's clock. Any thread may
 * call. */
#pragma once

#include "remote/remote.h"

/* Freed with g_free. */
struct expiry *expiry_new(struct remote *remote, int64_t keep);

/* As `stagefs gc` does: time counts up to now, whatever the store's clock says. */
void expiry_vouch_for_clock(struct expiry *expiry);

/* Arrays of struct place, with the journal's lock. The second goes by the given wall time. */
GPtrArray *expiry_spent_places(struct expiry *expiry);
GPtrArray *expiry_spent_by(struct expiry *expiry, int64_t now);
