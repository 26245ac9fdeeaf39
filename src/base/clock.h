/* Times are nanoseconds: since the epoch for clock_wall, since boot for clock_steady. Every reading
 * of a clock, sleep and timed wait goes through here, so that tests can replace them. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

int64_t clock_wall(void);
int64_t clock_steady(void);
/* As clock_steady, but it also counts the time for which the machine was suspended. */
int64_t clock_boot(void);

/* Clamps to what 64 bits hold, the years 1677 to 2262. */
int64_t clock_from_timespec(struct timespec time);
struct timespec clock_to_timespec(int64_t time);

/* Waits for a signal or the steady deadline. Returns false once the deadline has passed. */
bool clock_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline);

void clock_sleep(int64_t duration);

/* The pause before the given retry, from 0: it doubles from 50 ms to 15 s, with jitter. */
int64_t clock_backoff(unsigned attempt);
