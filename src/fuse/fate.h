/* How a process is ending, as far as /proc shows it. */
#pragma once

#include "fs/overwrite.h"

/* Takes a thread's or a process's number, and 0 for one in another namespace. */
enum fate fate_of(uint32_t pid);
