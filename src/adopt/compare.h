/* Lists a directory on the store, compares it with the mirror, makes sure of each difference and
 * adopts it. Owns nothing. Called by the threads that list, without any lock. */
#pragma once

#include "adopt/changes.h"

/* `previous` is the wall time at which this process last began to list it, or 0. `progress` grows
 * with each name that is received, compared or asked for. */
struct error *compare_directory(const struct adopter *adopter, int64_t directory, int64_t previous,
                                atomic_llong *progress);
