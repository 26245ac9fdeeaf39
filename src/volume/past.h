/* Reads a tree as it was, from the store alone. It opens a volume of its own for that, so any
 * thread may call, beside a running writer too. */
#pragma once

#include "ops/export.h"
#include "volume/config.h"

/* As export_tree. `at` is a snapshot, a commit or a time, and the observer may be NULL. */
struct error *past_export(const struct config *config, const char *at, int64_t deadline,
                          const struct task_observer *observer, const struct export *what,
                          struct sink *sink);
