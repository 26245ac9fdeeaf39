/* Writes a file or a tree into a volume, with no kernel. It checks no permission, so it is for root
 * and the volume's owner only. See ops/task.h for who calls. */
#pragma once

#include "ops/sink.h"
#include "ops/task.h"

/* Makes the tree under a free name. It can also change one that is there: an entry with "remove"
 * deletes a file or an empty directory, and one with "keep" only sets those attributes that it
 * has. */
struct sink *sink_to_volume(const struct task *task, const char *top);
