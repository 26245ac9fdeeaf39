/* With $SLOW_LOCKS, each request to stagefs-faulty finds its first lock taken for a while, as if
 * the holder had lost its processor. So it hands off as early as it ever can. */
#include <glib.h>
#include <stdbool.h>

#include "base/blocking.h"

static _Thread_local bool is_first;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(blocking_watch) __real_blocking_watch, __wrap_blocking_watch;
__typeof__(blocking_lock) __real_blocking_lock, __wrap_blocking_lock;

void __wrap_blocking_watch(void (*hand_off)(void *context), void *context)
{
    is_first = hand_off && g_getenv("SLOW_LOCKS");
    __real_blocking_watch(hand_off, context);
}

void __wrap_blocking_lock(pthread_mutex_t *mutex)
{
    if (is_first) {
        is_first = false;
        blocking_begins();
        g_usleep(g_random_boolean() ? 10000 : 0);
    }
    __real_blocking_lock(mutex);
}
/* NOLINTEND(bugprone-reserved-identifier) */
