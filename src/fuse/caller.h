/* What /proc tells about the process behind a request, for history and for interrupts. Every
 * question may go unanswered: the process can be gone, hidden, or in another namespace.
 *
 * Owns a few open files of /proc. Any thread may call; the lock is a leaf. */
#pragma once

#include <fuse_lowlevel.h>

#include "fs/witness.h"

struct actor caller_of(fuse_req_t request);
/* The supplementary groups as uint32_t, or NULL. */
GArray *caller_groups(fuse_req_t request);
bool caller_has_signal(pid_t thread);
/* How it is ending. Takes a thread's or a process's number, and 0 for one in another namespace. */
enum fate fate_of(uint32_t pid);
/* Its parent, and whether it is a mere fork, cost more to find, so only `with_kin` has those. */
struct closer closer_of(fuse_req_t request, bool with_kin);
