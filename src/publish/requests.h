/* What other threads ask of the publishing thread, and what it answers. A request is a number, and
 * stands for all changes before it.
 *
 * Owns those numbers, the waiters and the present problem, under a leaf lock. Any thread may call,
 * without the journal's lock. Whatever the publishing thread must see signals remote_wakeup. */
#pragma once

#include "remote/remote.h"

struct requests *requests_new(struct remote *remote, bool follow);
void requests_free(struct requests *requests);

/* For those who ask: see publisher_request and publisher_await. */
int64_t requests_add(struct requests *requests);
struct error *requests_await(struct requests *requests, int64_t request, int64_t deadline);

/* Asks the thread to end. Waits for that until the steady deadline, unless it has a problem. */
void requests_stop(struct requests *requests, int64_t deadline);

/* A copy of why nothing can be published or followed, or NULL, and the wall time of its start. */
struct error *requests_problem(struct requests *requests, int64_t *since, bool *fenced);

/* The rest is for the publishing thread. */

struct demand {
    int64_t latest;  /* request */
    bool unanswered; /* that one is */
    bool awaited, has_problem, stopping;
};
struct demand requests_demand(struct requests *requests);

/* Says how an attempt to serve the requests up to this one has gone. With `final`, an error is
 * their answer, and else they go on waiting. */
void requests_answer(struct requests *requests, int64_t request, const struct error *error,
                     bool final);
/* Refuses all requests from now on. The first cause counts. */
void requests_fence(struct requests *requests, const struct error *cause);
/* The thread has ended, or will never run. */
void requests_end(struct requests *requests);
