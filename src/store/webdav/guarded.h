/* Paths that answer 401 although the root accepts the password, as a directory with users of its
 * own does. The server may count those refusals towards a ban too, so a request that keeps getting
 * them is held back, and nothing else is. Any thread may call, and the lock is a leaf. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct guarded;

struct guarded_request {
    const char *method, *key;
    unsigned insistence; /* see logins_insistence: a change lets everything be tried again */
    int64_t began;       /* private */
};

struct guarded *guarded_new(void);
void guarded_free(struct guarded *guarded);

/* Returns false if it is held back. Where one has been refused, requests go one at a time. */
bool guarded_begin(struct guarded *guarded, struct guarded_request *request);
/* For each that was let go, with the reply's status, or with 0 if that says nothing. */
void guarded_end(struct guarded *guarded, const struct guarded_request *request, int status);
