/* A right that runs out unless it is renewed. A thread that works under one starts no request to
 * the store once it has run out, wherever the process was paused. The binding is the thread's own,
 * and there is no lock. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

struct lease {
    atomic_llong renewed; /* by clock_boot; 0 for never */
    atomic_llong length;
    /* Renews it if that is due; may be NULL. Only a back end knows when a step of many requests
     * holds no connection, so the call has to come from there. */
    struct error *(*renew)(void *context);
    void *context;
};

/* Puts this thread under a lease, or with NULL under none. Returns the one before. */
const struct lease *lease_bind(const struct lease *lease);

/* The rest is for back ends, and its errors are ERROR_RETRYABLE. A call begins before it takes a
 * connection, and is checked as late as possible before each send. */
struct error *lease_begin_call(void);
struct error *lease_check(void);

/* The call is moving a file's bytes, which may outlast any lease: it is checked no more. */
void lease_spare_call(void);
