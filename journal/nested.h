/* Other volumes that lie inside this one. */
#pragma once

#include "journal/journal.h"

/* The directories, as int64_t, whose .stagefs or its newest record was found on the store, and
 * their twins in clones. One that was only copied in through the mount is the user's own data. */
GArray *nested_volumes(struct journal *journal);
