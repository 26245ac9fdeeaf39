/* Which directories on the store must not become conflict copies. Another volume must stay where
 * its mounts look for it. And in a bucket, objects that are no files may stay behind, and would be
 * a new conflict at each listing.
 *
 * Owns nothing. The threads that list call, without any lock. */
#pragma once

#include "adopt/changes.h"

/* `progress` counts the names that it reads. */
struct error *directory_must_stay(const struct adopter *adopter, const char *path,
                                  atomic_llong *progress, bool *stays);
