/* Runs a request, and again a few times after pauses while it fails with ERROR_RETRYABLE. Any
 * thread may call, without the journal's lock. */
#pragma once

#include "remote/remote.h"

/* `number` counts from 0. */
typedef struct error *attempt_fn(void *context, unsigned number);

struct error *retry(struct remote *remote, attempt_fn *attempt, void *context);
/* For a request that holds up a commit, whose failures are kept for `stagefs show`. */
struct error *retry_for_commit(struct remote *remote, attempt_fn *attempt, void *context);
/* The same, with each attempt under the writer's lease. */
struct error *retry_under_lease(struct remote *remote, attempt_fn *attempt, void *context);

/* Keeps one such failure. NULL is fine. */
void retry_note_failure(struct remote *remote, const struct error *error);
