/* Which directories on the store must not become conflict copies. Another volume must stay where
 * its mounts look for it. And in a bucket, objects that are no files may stay behind, and would be
 * a new conflict at each listing.
 *
 * Owns nothing. The threads that list and the publisher's workers call, without any lock. */
#pragma once

#include "adopt/changes.h"

/* It may list all that is below. `progress` counts the names that it reads, unless it is NULL. */
struct error *directory_must_stay(const struct adopter *adopter, const char *path,
                                  atomic_llong *progress, bool *stays);
