/* What a whole history comes to, in one pass and bounded memory. */
#pragma once

#include <jansson.h>

#include "journal/events.h"

/* Gives an object with "count", "activity", "commands", "users" and "bursts". Times in it are
 * milliseconds since the epoch. It counts what is in the views of ops/views.h. With the journal's
 * lock. */
json_t *summarize_history(struct journal *journal, const GPtrArray *views);
