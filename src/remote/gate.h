/* Lets one thread at a time catch up, in the order of their arrival. One that leaves can keep the
 * gate shut for a caller of the mount, until that comes back or its time is up.
 *
 * Any thread may call, without the journal's lock. The gate's own is a leaf. */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"

struct gate {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned arrived, served;
    uint32_t caller;
    atomic_llong shut_until; /* by clock_steady; 0 unless it is kept shut */
};
#define GATE_INITIALIZER                                                                           \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER                     \
    }

void gate_enter(struct gate *gate);
void gate_leave(struct gate *gate);

/* In place of gate_leave. */
void gate_keep_shut(struct gate *gate, uint32_t caller, int64_t duration);
/* Does nothing unless it is kept shut for that caller. */
void gate_reopen(struct gate *gate, uint32_t caller);
/* Takes no lock. */
bool gate_is_kept_shut(const struct gate *gate);
