#include "base/blocking.h"

#include <glib.h>

#include "base/clock.h"

/* Most holders are done sooner, and a hand-off costs more than waiting for them. */
#define MOMENT (2 * MILLISECOND)

static _Thread_local void (*pending_hand_off)(void *context);
static _Thread_local void *hand_off_context;

void blocking_watch(void (*hand_off)(void *context), void *context)
{
    pending_hand_off = hand_off;
    hand_off_context = context;
}

void blocking_begins(void)
{
    void (*hand_off)(void *) = pending_hand_off;
    pending_hand_off = NULL;
    if (hand_off)
        hand_off(hand_off_context);
}

void blocking_lock(pthread_mutex_t *mutex)
{
    if (pending_hand_off) {
        if (pthread_mutex_trylock(mutex) == 0)
            return;
        struct timespec until = clock_to_timespec(clock_wall() + MOMENT);
        if (pthread_mutex_timedlock(mutex, &until) == 0)
            return;
        blocking_begins();
    }
    pthread_mutex_lock(mutex);
}
