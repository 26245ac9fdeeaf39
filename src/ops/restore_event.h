/* Restores the content that one event names. That needs no past tree, so it works for content that
 * no commit has, and while the store is down. For restore_run. */
#pragma once

#include "ops/restore.h"

struct error *restore_event(const struct task *task, const struct restore *restore, int64_t *id);
