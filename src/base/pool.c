#include "base/pool.h"

#include <signal.h>

#include "base/scope.h"

struct job {
    void (*run)(void *);
    void *argument;
};

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    GQueue jobs;
    GArray *threads;
    unsigned max_threads, idle;
    bool closing;
};

pthread_t thread_start(void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        g_error("cannot start a thread: %s", g_strerror(failure));
    return thread;
}

static struct job *next_job(struct pool *pool)
{
    LOCKED(&pool->lock);
    pool->idle++;
    while (g_queue_is_empty(&pool->jobs) && !pool->closing)
        pthread_cond_wait(&pool->wake, &pool->lock);
    pool->idle--;
    return g_queue_pop_head(&pool->jobs);
}

static void *work(void *pool)
{
    for (struct job *job; (job = next_job(pool)); g_free(job))
        job->run(job->argument);
    return NULL;
}

struct pool *pool_new(unsigned max_threads)
{
    struct pool *pool = g_new(struct pool, 1);
    *pool = (struct pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .wake = PTHREAD_COND_INITIALIZER,
                          .threads = g_array_new(FALSE, FALSE, sizeof(pthread_t)),
                          .max_threads = max_threads};
    return pool;
}

void pool_submit(struct pool *pool, void (*run)(void *), void *argument, bool urgent)
{
    struct job *job = g_new(struct job, 1);
    *job = (struct job){run, argument};
    LOCKED(&pool->lock);
    (urgent ? g_queue_push_head : g_queue_push_tail)(&pool->jobs, job);
    if (pool->jobs.length > pool->idle && pool->threads->len < pool->max_threads &&
        !pool->closing) {
        pthread_t thread = thread_start(work, pool);
        g_array_append_val(pool->threads, thread);
    }
    pthread_cond_signal(&pool->wake);
}

void pool_free(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->threads->len; i++)
        pthread_join(g_array_index(pool->threads, pthread_t, i), NULL);
    work(pool);
    g_array_unref(pool->threads);
    g_free(pool);
}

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
    size_t helpers = MIN(count, pool->max_threads) - 1;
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
        pthread_cond_wait(&loop->quiet, &loop->lock);
    struct error *error = loop->error;
    unlock_and_release(loop);
    return error;
}
