#include "remote/gate.h"

#include "base/scope.h"

/* With the lock. */
static void serve_next(struct gate *gate)
{
    gate->shut_until = 0;
    gate->served++;
    pthread_cond_broadcast(&gate->changed);
}

void gate_enter(struct gate *gate)
{
    LOCKED(&gate->lock);
    for (unsigned turn = gate->arrived++; gate->served != turn;) {
        if (gate->shut_until && !gate_is_kept_shut(gate))
            serve_next(gate);
        else
            clock_wait(&gate->changed, &gate->lock, gate->shut_until ?: NEVER);
    }
}

void gate_leave(struct gate *gate)
{
    LOCKED(&gate->lock);
    serve_next(gate);
}

void gate_keep_shut(struct gate *gate, uint32_t caller, int64_t duration)
{
    LOCKED(&gate->lock);
    gate->caller = caller;
    gate->shut_until = clock_steady() + duration;
    pthread_cond_broadcast(&gate->changed);
}

void gate_reopen(struct gate *gate, uint32_t caller)
{
    if (!gate->shut_until)
        return;
    LOCKED(&gate->lock);
    if (gate->shut_until && gate->caller == caller)
        serve_next(gate);
}

bool gate_is_kept_shut(const struct gate *gate)
{
    int64_t until = gate->shut_until;
    return until && clock_steady() < until;
}
