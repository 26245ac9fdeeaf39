/* A server may move a directory one member at a time, and stop halfway: WebDAV allows that for a
 * member that is locked or forbidden. This finds such a move and brings it to an end.
 *
 * Keeps no state. The writer's workers call, without the journal's lock. */
#pragma once

#include "publish/steps/targets.h"

/* For a directory whose old name still is one. Sets *moved if an earlier attempt has moved it, as a
 * whole or in part, and then moves the rest. After an error that is not ERROR_RETRYABLE, all has
 * its old name again. */
struct error *split_move_finish(const struct attempt *attempt, bool *moved);
