/* Makes and deletes snapshots. Each sets the id of its operation if it succeeds; ops/outcomes.h
 * waits for that. No error is retryable, since nothing follows it. See ops/task.h for who calls. */
#pragma once

#include "ops/task.h"

struct error *snapshot_create(const struct task *task, const char *name, int64_t *id);
struct error *snapshot_delete(const struct task *task, const char *name, int64_t *id);
