/* Copies in staging of what belongs under a name in doubt. It keeps no state. doubts.c calls it,
 * without the journal's lock. */
#pragma once

#include "journal/doubts.h"
#include "store/store.h"

/* Sets name->spare, unless the store refuses the copy. Its errors are ERROR_RETRYABLE. */
struct error *spare_make(struct store *store, struct doubted_name *name);
/* NULL is fine. */
void spare_remove(struct store *store, const char *spare);
/* Copies the spare, if there is one, to where only a user deletes it. */
struct error *spare_keep(struct store *store, const struct doubted_name *name);
/* Replaces what has been found under the name by its spare, or deletes it if there is none. It
 * fails unless a copy of it stays in staging, until a user deletes that. */
struct error *spare_put_back(struct store *store, const struct doubted_name *name,
                             const struct store_item *found, struct store_item *restored);
