/* Whether any program has a file open for writing. The kernel grants a read lease only if none has,
 * and counts other users, other namespaces and writable mappings. */
#pragma once

#include "ops/apart.h"

/* Fails with ERROR_OPEN_FOR_WRITING for a file that is open, or else with ERROR_WRITERS_UNKNOWN for
 * one about which the kernel will not say. The files lie at `tree.path`, and messages call that
 * `name`. */
struct error *writers_check(struct tree tree, const char *name);
