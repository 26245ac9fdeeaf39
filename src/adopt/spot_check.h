/* Asks the store about one name, which spares the listing of a large directory if nothing has
 * changed there. It adopts nothing, and owns nothing. Any thread may call, without any lock. */
#pragma once

#include "adopt/changes.h"

/* Whether the store has just the file that the mirror has under this name, or like it nothing.
 * False means that only a listing can tell. */
bool spot_check_agrees(const struct adopter *adopter, int64_t directory, const char *name);
