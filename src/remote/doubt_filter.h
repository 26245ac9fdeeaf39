/* Passes all that a writer does with an object store through doubts.h, so that no caller takes a
 * late request for an outside change. A look gets the name as it is once that is undone. A
 * download, a listing or a copy that may have met it fails with ERROR_RETRYABLE. It has no lock. */
#pragma once

#include "remote/doubts.h"

/* Before the first request. It lasts until the store is closed. */
void doubt_filter_add(struct store *store, struct doubts *doubts);
