/* The step "move" on a store that renames. It keeps no state: see executor.h. */
#pragma once

#include "publish/steps/targets.h"

struct error *move_run(const struct attempt *attempt);
