/* Two ways to wait for another thread. Both wait through base/clock.h, and their own locks are
 * leaves, so they may be signalled under any other. */
#pragma once

#include <glib.h>

#include "base/clock.h"

/* Wakes one thread that waits for several things. A signal is kept until it has been waited for. */
struct wakeup {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool signalled;
};
#define WAKEUP_INITIALIZER                                                                         \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false                                 \
    }

void wakeup_signal(struct wakeup *wakeup);
/* Returns false if the steady deadline comes first. */
bool wakeup_wait(struct wakeup *wakeup, int64_t deadline);

/* Lets only so many threads at a time do something slow, such as a request whose answer serves the
 * others too. */
struct semaphore {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned free;
};
#define SEMAPHORE_INITIALIZER(count)                                                               \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, (count)                               \
    }

struct semaphore *semaphore_acquire(struct semaphore *semaphore);
void semaphore_release(struct semaphore *semaphore);

static inline void semaphore_end_scope(struct semaphore **semaphore)
{
    semaphore_release(*semaphore);
}
#define ACQUIRED(which)                                                                            \
    __attribute__((cleanup(semaphore_end_scope), unused)) struct semaphore *G_PASTE(               \
        acquired_, __LINE__) = semaphore_acquire(which)
