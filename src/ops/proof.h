/* Proves that the store holds what an inventory lists below `base`: see ops/inventory.h. See
 * ops/task.h for who calls. */
#pragma once

#include "ops/task.h"

/* Publishes, checks by SHA-256 and flushes. Checks made since the wall time `since` count. */
struct error *prove_stored(const struct task *task, const char *base, json_t *inventory,
                           int64_t since);

/* For what has been proven, and must only still be there. */
struct error *prove_present(const struct task *task, const char *base, json_t *inventory);
