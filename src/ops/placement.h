/* The last step of a restore, which has made the entry "item" in a scratch clone. */
#pragma once

#include "ops/restore.h"

/* Copies the item to restore->to, which must not exist, or else over restore->path. Parents that it
 * makes for that are closed to others, unless `past`, which may be NULL, shows that all of them
 * were public. */
struct error *place_restored(const struct task *task, const struct restore *restore, int64_t clone,
                             struct journal *past, int64_t *id);
