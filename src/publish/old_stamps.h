/* Stamps that the first release took, which did not mark the unproven ones. */
#pragma once

#include "journal/journal.h"
#include "store/store.h"

/* Marks those that may have been taken within their tick, once for the volume: the next records
 * carry the marks, and say so. For a writer that has caught up, without the journal's lock. */
struct error *old_stamps_mark(struct journal *journal, struct store *store);
