/* Tells the kernel what has changed behind its back. That can wait for a running request, so it has
 * a thread of its own, which holds no lock. Started and stopped by the main thread. */
#pragma once

#include <fuse_lowlevel.h>

#include "tree/stale.h"

struct notifier *notifier_start(struct fuse_session *fuse, struct stale *stale);
void notifier_stop(struct notifier *notifier);
