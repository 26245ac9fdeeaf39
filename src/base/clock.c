#include "base/clock.h"

#include <errno.h>
#include <glib.h>

#include "base/blocking.h"

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return clock_from_timespec(now);
}

int64_t clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_steady(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t clock_boot(void)
{
    return read_clock(CLOCK_BOOTTIME);
}

int64_t clock_from_timespec(struct timespec time)
{
    const int64_t limit = INT64_MAX / SECOND - 1;
    return CLAMP(time.tv_sec, -limit, limit) * SECOND + time.tv_nsec;
}

struct timespec clock_to_timespec(int64_t time)
{
    int64_t rest = time % SECOND;
    return (struct timespec){.tv_sec = time / SECOND - (rest < 0),
                             .tv_nsec = rest < 0 ? rest + SECOND : rest};
}

bool clock_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline)
{
    blocking_begins();
    if (deadline == NEVER)
        return pthread_cond_wait(condition, mutex) == 0;
    struct timespec until = clock_to_timespec(deadline);
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until) != ETIMEDOUT;
}

void clock_sleep(int64_t duration)
{
    blocking_begins();
    if (duration > 0)
        g_usleep((duration - 1) / 1000 + 1);
}

int64_t clock_backoff(unsigned attempt)
{
    int64_t pause = MIN((50 * MILLISECOND) << MIN(attempt, 10), 15 * SECOND);
    return (int64_t)((double)pause * g_random_double_range(0.5, 1));
}
