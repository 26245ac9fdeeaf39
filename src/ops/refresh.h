/* Looks at the store now, and says so if that fails. See ops/task.h for who calls. */
#pragma once

#include "ops/task.h"

struct reached {
    int64_t parent;
    struct node node; /* with an ino of 0 if the path does not exist */
};

/* Follows a path as a lookup would, but through no symbolic link. With `fresh`, it asks the store
 * for the last name, and for any other that is not known as a directory. */
struct error *reach_path(const struct task *task, const char *path, bool fresh,
                         struct reached *end);

/* The same afresh, after a follower has caught up. Then it lists `depth` levels of directories from
 * there on, or all for -1. Without `unvisited`, it leaves out those below that were never listed,
 * as their first visit lists them anyway. */
struct error *refresh_tree(const struct task *task, const char *path, int depth, bool unvisited,
                           struct reached *end);
