/* Brings back a file or a tree as it was. See ops/task.h for who calls. */
#pragma once

#include "ops/task.h"

struct restore {
    const char *path;
    const char *to;     /* a free name for a copy, or NULL to replace `path` */
    const char *moment; /* a snapshot, a commit or a time; with an event, only what history says */
    int64_t event;      /* whose content to bring back, at or below `path`; or 0 */
};

/* Sets *id once it is applied. If content is no longer kept, nothing is changed, and those paths
 * are appended to `obstacles`. */
struct error *restore_run(const struct task *task, const struct restore *restore, json_t *obstacles,
                          int64_t *id);
