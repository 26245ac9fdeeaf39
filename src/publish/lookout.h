/* When a step may leave it to the store to notice what others have written. */
#pragma once

#include "store/store.h"

struct lookout;

/* Whether the store has passed a trial of this condition for the running wave of steps. */
bool lookout_relies_on(const struct lookout *lookout, enum store_capability condition);
