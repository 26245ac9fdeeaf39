/* What /proc tells about the process behind a request, for history and for interrupts. Every
 * question may go unanswered: the process can be gone, hidden, or in another namespace.
 *
 * Owns a few open files of /proc. Any thread may call; the lock is a leaf. */
#pragma once

#include <fuse_lowlevel.h>

#include "model/event.h"

struct actor caller_of(fuse_req_t request);
bool caller_has_signal(pid_t thread);
