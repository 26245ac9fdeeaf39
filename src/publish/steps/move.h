/* The step "move" on a store that renames. It keeps no state: see executor.h. */
#pragma once

#include "publish/steps/targets.h"

struct error *move_run(const struct attempt *attempt);
/* An earlier attempt may have moved the old file aside, and the new one may now be unable to come.
 */
struct error *move_settle_replaced(const struct attempt *attempt);
