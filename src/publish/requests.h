/* What the publishing thread is doing, what other threads ask of it, and what it answers. A request
 * is a number, and stands for all changes before it.
 *
 * Owns that state, those numbers, the waiters and the present problem, under a leaf lock. Any
 * thread may call, without the journal's lock. Whatever the publishing thread must see signals
 * remote_wakeup. */
#pragma once

#include "remote/remote.h"

/* A follower is never publishing or releasing. */
enum writer_state {
    WRITER_STARTING,   /* the mount waits for its first contact with the store */
    WRITER_IDLE,       /* until its next cycle is due */
    WRITER_PUBLISHING, /* a cycle: it claims the store if need be, commits and sweeps */
    WRITER_FENCED,     /* another writer has the store, so this one never writes again */
    WRITER_RELEASING,  /* its last commit, and the record that gives up the claim */
    WRITER_STOPPED,
};

struct requests *requests_new(struct remote *remote, bool follow);
void requests_free(struct requests *requests);

/* For those who ask: see publisher_request and publisher_await. */
int64_t requests_add(struct requests *requests);
struct error *requests_await(struct requests *requests, int64_t request, int64_t deadline);

/* Asks the thread to end. Waits for that until the steady deadline, unless it has a problem. */
void requests_stop(struct requests *requests, int64_t deadline);

/* Waits until no commit is under way, and lets none begin until requests_let_go. */
void requests_hold_back(struct requests *requests);
void requests_let_go(struct requests *requests);

/* A copy of why nothing can be published or followed, or NULL, and the wall time of its start. */
struct error *requests_problem(struct requests *requests, int64_t *since);

struct demand {
    enum writer_state state;
    int64_t latest;  /* request */
    bool unanswered; /* that one is */
    bool awaited, has_problem, stopping;
};
struct demand requests_demand(struct requests *requests);

/* The rest is for the publishing thread. */

/* Asserts that the table allows it. A move to a state that commits waits while it is held back. */
void requests_move(struct requests *requests, enum writer_state to);

/* Ends an attempt to serve the requests up to this one, and leaves the thread idle. With `final`,
 * an error is their answer, and else they go on waiting. ERROR_CLAIM_REFUSED is the answer from now
 * on. */
void requests_answer(struct requests *requests, int64_t request, const struct error *error,
                     bool final);
