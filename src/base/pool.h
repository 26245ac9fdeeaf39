/* Worker threads, started as they are needed. Any thread may call, a pool's own jobs too. Each pool
 * has a leaf lock. Pools share their idle threads, so a job must leave no thread-local state
 * behind, and a process that has used a pool cannot use one in a child that it forks. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/error.h"

/* Starts a thread that receives no signals, so that they reach the thread that serves FUSE. */
pthread_t thread_start(void *(*run)(void *), void *argument);

struct pool *pool_new(unsigned max_threads);
unsigned pool_size(struct pool *pool);

/* Urgent jobs go to the front of the queue. */
void pool_submit(struct pool *pool, void (*run)(void *), void *argument, bool urgent);

/* Calls run for each index below count, on the pool and on the calling thread, so that it may be
 * nested. After an error no more calls are started, and the first error is returned. */
struct error *pool_for(struct pool *pool, size_t count, struct error *(*run)(void *, size_t),
                       void *context);

/* Waits for all jobs, also for those that they submit. */
void pool_free(struct pool *pool);
