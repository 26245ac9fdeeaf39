/* Repeats a request a few times, after pauses, while it fails with ERROR_RETRYABLE:
 *
 *     struct retry retry = {remote, .kind = RETRY_PLAIN};
 *     while (retry_next(&retry))
 *         retry.error = request();
 *     return retry.error;
 *
 * Nothing else may end that loop. Any thread may call, without the journal's lock. */
#pragma once

#include "remote/remote.h"

enum retry_kind {
    RETRY_PLAIN,
    RETRY_FOR_COMMIT,  /* it holds up a commit, so its failures are kept for `stagefs show` */
    RETRY_UNDER_LEASE, /* the same, with each attempt under the writer's lease */
};

struct retry {
    struct remote *remote;
    enum retry_kind kind;
    unsigned attempts;         /* with the running one */
    struct error *error;       /* of the latest */
    const struct lease *outer; /* that the thread was under before */
};

bool retry_next(struct retry *retry);

/* Keeps a failure that holds up a commit. NULL is fine. */
void retry_note_failure(struct remote *remote, const struct error *error);
