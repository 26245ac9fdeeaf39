/* Checks the chain of history, and a store against its journal. Changes neither. */
#pragma once

#include <jansson.h>

#include "journal/journal.h"
#include "store/store.h"

/* Adds an object with "what", "path" and "detail" to `findings` for each thing that is wrong. With
 * a NULL store only the journal's own chain is checked. `head`, unless NULL, is the hash of a
 * record that must be in the chain. Called without the journal's lock. */
struct error *audit(struct journal *journal, struct store *store, bool deep, const char *head,
                    json_t *findings);
