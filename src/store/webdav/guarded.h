/* Paths that answer 401 although the root accepts the password, as a directory with users of its
 * own does. The server may count those refusals towards a ban too, so a request that keeps getting
 * them is held back, and nothing else is. Any thread may call, and the lock is a leaf. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct guarded;

struct guarded_request {
    const char *method, *key;
    int64_t began;       /* by clock_steady */
    unsigned insistence; /* see logins_insistence: a change lets everything be tried again */
};

struct guarded *guarded_new(void);
void guarded_free(struct guarded *guarded);

bool guarded_holds_back(struct guarded *guarded, const struct guarded_request *request);
void guarded_note_refusal(struct guarded *guarded, const struct guarded_request *request);
void guarded_note_success(struct guarded *guarded, const struct guarded_request *request);
