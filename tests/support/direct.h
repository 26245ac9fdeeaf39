/* Serves ops/access.h from a volume that this process has opened, with no kernel and no daemon.
 * Paths as in path_in_volume mean that volume, and all others are local. One thread calls it, so
 * the locks of commands are always free. */
#pragma once

#include "ops/access.h"
#include "volume/volume.h"

struct direct {
    struct access access;
    struct volume *volume;
    struct task task;
};

struct direct direct_new(struct volume *volume);
