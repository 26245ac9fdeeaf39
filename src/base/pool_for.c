/* A parallel loop, on any implementation of the rest of base/pool.h. */
#include "base/blocking.h"
#include "base/clock.h"
#include "base/pool.h"

/* Shared by count, since a helper may get its turn only after the loop has ended. */
struct loop {
    pthread_mutex_t lock;
    pthread_cond_t quiet;
    struct error *(*run)(void *, size_t);
    void *context;
    size_t next, count, running, holders;
    struct error *error;
};

static void take_turns(struct loop *loop)
{
    while (loop->next < loop->count) {
        size_t index = loop->next++;
        loop->running++;
        pthread_mutex_unlock(&loop->lock);
        struct error *error = loop->run(loop->context, index);
        pthread_mutex_lock(&loop->lock);
        if (error)
            loop->count = 0;
        loop->error = error_first(loop->error, error);
        if (--loop->running == 0)
            pthread_cond_signal(&loop->quiet);
    }
}

static void unlock_and_release(struct loop *loop)
{
    bool last = --loop->holders == 0;
    pthread_mutex_unlock(&loop->lock);
    if (last)
        g_free(loop);
}

static void help(void *argument)
{
    struct loop *loop = argument;
    pthread_mutex_lock(&loop->lock);
    take_turns(loop);
    unlock_and_release(loop);
}

struct error *pool_for(struct pool *pool, size_t count, struct error *(*run)(void *, size_t),
                       void *context)
{
    if (count == 0)
        return NULL;
    blocking_begins();
    size_t helpers = MIN(count, pool_size(pool)) - 1;
    struct loop *loop = g_new(struct loop, 1);
    *loop = (struct loop){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .quiet = PTHREAD_COND_INITIALIZER,
                          .run = run,
                          .context = context,
                          .count = count,
                          .holders = helpers + 1};
    for (size_t i = 0; i < helpers; i++)
        pool_submit(pool, help, loop, false);
    pthread_mutex_lock(&loop->lock);
    take_turns(loop);
    while (loop->running > 0)
        clock_wait(&loop->quiet, &loop->lock, NEVER);
    struct error *error = loop->error;
    unlock_and_release(loop);
    return error;
}
