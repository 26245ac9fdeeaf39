/* Makes and deletes snapshots. Each sets the id of its operation if that is or may be applied;
 * ops/outcomes.h waits for it. An error without an id is final. See ops/task.h for who calls. */
#pragma once

#include "ops/task.h"

struct error *snapshot_create(const struct task *task, const char *name, int64_t *id);
struct error *snapshot_delete(const struct task *task, const char *name, int64_t *id);
