#include "base/pool.h"

#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/scope.h"

struct job {
    void (*run)(void *);
    void *argument;
};

struct pool {
    GThreadPool *threads;
    pthread_mutex_t lock;
    pthread_cond_t drained;
    size_t unfinished;
};

/* ThreadSanitizer cannot see GLib's locks. It learns from this counter that a job follows its
 * submission, and is told to overlook the memory that GLib passes between threads for itself. A
 * suppression would match the stack that has created a worker, and so hide every race in a job. */
static atomic_uint submissions;
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);
#else
#define AnnotateIgnoreWritesBegin(file, line)
#define AnnotateIgnoreWritesEnd(file, line)
#endif

/* These two enclose any call that may start a thread, which inherits the mask of signals. */
static sigset_t begin_starting(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    return before;
}

static void end_starting(const sigset_t *before)
{
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    pthread_sigmask(SIG_SETMASK, before, NULL);
}
#define MAY_START_THREADS                                                                          \
    __attribute__((cleanup(end_starting), unused)) sigset_t mask_ = begin_starting()

pthread_t thread_start(void *(*run)(void *), void *argument)
{
    MAY_START_THREADS;
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, run, argument);
    if (failure)
        g_error("cannot start a thread: %s", g_strerror(failure));
    return thread;
}

static void work(void *data, void *context)
{
    struct job *job = data;
    struct pool *pool = context;
    (void)atomic_load(&submissions);
    job->run(job->argument);
    g_free(job);
    LOCKED(&pool->lock);
    if (--pool->unfinished == 0)
        pthread_cond_signal(&pool->drained);
}

struct pool *pool_new(unsigned max_threads)
{
    MAY_START_THREADS;
    /* GLib joins no thread, and one that ended just as the process does would race with OpenSSL's
     * clean-up. So idle threads all stay, for GLib's 15 s, and serve any pool. */
    g_thread_pool_set_max_unused_threads(-1);
    struct pool *pool = g_new(struct pool, 1);
    *pool = (struct pool){.threads = g_thread_pool_new(work, pool, (int)max_threads, FALSE, NULL),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .drained = PTHREAD_COND_INITIALIZER};
    return pool;
}

unsigned pool_size(struct pool *pool)
{
    return g_thread_pool_get_max_threads(pool->threads);
}

void pool_submit(struct pool *pool, void (*run)(void *), void *argument, bool urgent)
{
    struct job *job = g_memdup2(&(struct job){run, argument}, sizeof *job);
    LOCKED(&pool->lock);
    pool->unfinished++;
    submissions++;
    MAY_START_THREADS;
    if (!g_thread_pool_push(pool->threads, job, NULL))
        g_error("cannot start a thread");
    if (urgent)
        g_thread_pool_move_to_front(pool->threads, job);
}

/* GLib would wait for the jobs too, but refuse those that they submit meanwhile. */
void pool_free(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    while (pool->unfinished)
        clock_wait(&pool->drained, &pool->lock, NEVER);
    pthread_mutex_unlock(&pool->lock);
    MAY_START_THREADS;
    g_thread_pool_free(pool->threads, FALSE, TRUE);
    g_free(pool);
}
