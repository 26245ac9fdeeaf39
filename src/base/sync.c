#include "base/sync.h"

#include "base/scope.h"

void wakeup_signal(struct wakeup *wakeup)
{
    LOCKED(&wakeup->lock);
    wakeup->signalled = true;
    pthread_cond_signal(&wakeup->changed);
}

bool wakeup_wait(struct wakeup *wakeup, int64_t deadline)
{
    LOCKED(&wakeup->lock);
    while (!wakeup->signalled && clock_wait(&wakeup->changed, &wakeup->lock, deadline)) {
    }
    bool signalled = wakeup->signalled;
    wakeup->signalled = false;
    return signalled;
}

struct semaphore *semaphore_acquire(struct semaphore *semaphore)
{
    LOCKED(&semaphore->lock);
    while (semaphore->free == 0)
        clock_wait(&semaphore->changed, &semaphore->lock, NEVER);
    semaphore->free--;
    return semaphore;
}

void semaphore_release(struct semaphore *semaphore)
{
    LOCKED(&semaphore->lock);
    semaphore->free++;
    pthread_cond_signal(&semaphore->changed);
}
