/* Lets a thread hand its duty to another just before it blocks. Waits in base/ say so by
 * themselves; anything else that may take long calls blocking_begins first.
 *
 * This is a call upwards, since only the place that waits knows that a request has to. */
#pragma once

#include <pthread.h>

/* The next blocking_begins of this thread calls `hand_off`, which takes only leaf locks. */
void blocking_watch(void (*hand_off)(void *context), void *context);
void blocking_begins(void);

/* Locks a mutex. That counts as blocking once it has taken a moment. */
void blocking_lock(pthread_mutex_t *mutex);
