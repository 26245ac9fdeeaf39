/* Asks the store about the new names that it is most likely to refuse, before a record promises
 * them. Only the publishing thread calls, without the journal's lock. */
#pragma once

#include "publish/cut.h"

/* The places that the cut gives a name that is long or has unusual characters. It borrows them. */
GPtrArray *odd_names_of(const struct cut *cut);

/* Looks at the longest path among them, at that with the longest name, and at one for each unusual
 * character. Adds a struct held for each look that is refused. */
void odd_names_try(struct store *store, const GPtrArray *places, GPtrArray *refused);
