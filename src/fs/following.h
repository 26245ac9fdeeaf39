/* Opening a file on a follower, whose writer may have replaced it on the store.
 *
 * A read cannot turn to another version, but an open can: after ESTALE the kernel looks the path up
 * and opens it once more. So the open makes sure of the content. If that is gone, it gets what has
 * the name now, and holds the tree at that commit until the same thread opens again.
 *
 * Any thread may call, without any lock. It owns nothing. */
#pragma once

#include "fs/fs.h"

/* For a file that has just been opened to read. Any trouble but ESTALE and a signal is left to the
 * reads. `caller` is the thread that opens. */
struct error *following_open(const struct fs *fs, uint32_t caller, int64_t id,
                             const struct node *node);

/* For a name that is missing. The commit that replaces a directory may be applied in the midst of a
 * walk through it, so one that is gone gives ESTALE too. */
struct error *following_miss(const struct fs *fs, int64_t directory);
