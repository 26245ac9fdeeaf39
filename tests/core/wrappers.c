/* Takes the product's calls for threads, locks, clocks and random bytes to the scheduler. Each
 * needs its --wrap in tests/core/core.am. */
#include <errno.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/core/scheduler.h"

#define BOOTED_AT (INT64_C(1750000000) * SECOND)

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
#define WRAPPER(type, name, ...)                                                                   \
    __typeof__(name) __wrap_##name;                                                                \
    type __wrap_##name(__VA_ARGS__)
#define NOTE_SITE() scheduler_note_site(__builtin_return_address(0))

WRAPPER(int, pthread_create, pthread_t *thread, G_GNUC_UNUSED const pthread_attr_t *attributes,
        void *(*run)(void *), void *argument)
{
    *thread = GPOINTER_TO_SIZE(scheduler_spawn(run, argument));
    scheduler_point();
    return 0;
}

WRAPPER(int, pthread_join, pthread_t id, void **result)
{
    NOTE_SITE();
    void *returned = scheduler_join(GSIZE_TO_POINTER(id));
    if (result)
        *result = returned;
    return 0;
}

struct job_queue {
    GThreadPool pool;
    GQueue jobs;
    int workers, most_workers;
};

static void *work(void *argument)
{
    struct job_queue *queue = argument;
    for (void *job; (job = g_queue_pop_head(&queue->jobs));)
        queue->pool.func(job, queue->pool.user_data);
    queue->workers--;
    scheduler_wake(queue, true);
    return NULL;
}

WRAPPER(GThreadPool *, g_thread_pool_new, GFunc run, void *context, int most_workers,
        gboolean exclusive, G_GNUC_UNUSED GError **error)
{
    struct job_queue queue = {{run, context, exclusive}, .most_workers = most_workers};
    return g_memdup2(&queue, sizeof queue);
}

WRAPPER(int, g_thread_pool_get_max_threads, GThreadPool *pool)
{
    return ((struct job_queue *)pool)->most_workers;
}

WRAPPER(gboolean, g_thread_pool_push, GThreadPool *pool, void *job, G_GNUC_UNUSED GError **error)
{
    struct job_queue *queue = (struct job_queue *)pool;
    g_queue_push_tail(&queue->jobs, job);
    if (queue->workers < queue->most_workers) {
        queue->workers++;
        scheduler_spawn(work, queue);
    }
    return TRUE;
}

WRAPPER(gboolean, g_thread_pool_move_to_front, GThreadPool *pool, void *job)
{
    struct job_queue *queue = (struct job_queue *)pool;
    bool found = g_queue_remove(&queue->jobs, job);
    if (found)
        g_queue_push_head(&queue->jobs, job);
    return found;
}

WRAPPER(void, g_thread_pool_free, GThreadPool *pool, G_GNUC_UNUSED gboolean at_once,
        G_GNUC_UNUSED gboolean wait)
{
    while (((struct job_queue *)pool)->workers > 0)
        scheduler_await(pool, NEVER);
    g_free(pool);
}

/* A mutex starts as zeros, and the C library never sees it. Each daemon would have its own copy of
 * a static one, so a stopped owner does not count. */
static struct thread *owner_of(const pthread_mutex_t *mutex)
{
    struct thread *owner;
    memcpy(&owner, mutex, sizeof owner);
    return owner && !scheduler_is_stopped(owner) ? owner : NULL;
}

static void set_owner(pthread_mutex_t *mutex, struct thread *owner)
{
    memcpy(mutex, &owner, sizeof owner);
}

static void take(pthread_mutex_t *mutex)
{
    if (owner_of(mutex) == scheduler_self())
        scheduler_fail("a thread takes a lock that it holds");
    while (owner_of(mutex))
        scheduler_await(mutex, NEVER);
    set_owner(mutex, scheduler_self());
}

static void release(pthread_mutex_t *mutex)
{
    if (owner_of(mutex) != scheduler_self())
        scheduler_fail("a thread releases a lock that it does not hold");
    set_owner(mutex, NULL);
    scheduler_wake(mutex, true);
}

WRAPPER(int, pthread_mutex_lock, pthread_mutex_t *mutex)
{
    NOTE_SITE();
    scheduler_point();
    take(mutex);
    return 0;
}

WRAPPER(int, pthread_mutex_trylock, pthread_mutex_t *mutex)
{
    scheduler_point();
    if (owner_of(mutex))
        return EBUSY;
    take(mutex);
    return 0;
}

WRAPPER(int, pthread_mutex_unlock, pthread_mutex_t *mutex)
{
    release(mutex);
    return 0;
}

static int wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline)
{
    release(mutex);
    bool signalled = scheduler_await(condition, deadline);
    take(mutex);
    return signalled ? 0 : ETIMEDOUT;
}

WRAPPER(int, pthread_cond_wait, pthread_cond_t *condition, pthread_mutex_t *mutex)
{
    NOTE_SITE();
    return wait_until(condition, mutex, NEVER);
}

WRAPPER(int, pthread_cond_clockwait, pthread_cond_t *condition, pthread_mutex_t *mutex,
        G_GNUC_UNUSED clockid_t clock, const struct timespec *until)
{
    NOTE_SITE();
    return wait_until(condition, mutex, clock_from_timespec(*until));
}

WRAPPER(int, pthread_cond_signal, pthread_cond_t *condition)
{
    scheduler_wake(condition, false);
    return 0;
}

WRAPPER(int, pthread_cond_broadcast, pthread_cond_t *condition)
{
    scheduler_wake(condition, true);
    return 0;
}

WRAPPER(int, sched_yield, void)
{
    scheduler_await(NULL, 0);
    return 0;
}

WRAPPER(void, g_usleep, gulong microseconds)
{
    NOTE_SITE();
    scheduler_await(NULL, scheduler_now() + (int64_t)microseconds * 1000);
}

WRAPPER(int, clock_gettime, clockid_t clock, struct timespec *time)
{
    *time = clock_to_timespec(scheduler_now() + (clock == CLOCK_REALTIME ? BOOTED_AT : 0));
    return 0;
}

WRAPPER(GDateTime *, g_date_time_new_now_utc, void)
{
    return g_date_time_new_from_unix_utc(clock_wall() / SECOND);
}

/* These three end up in records, and so in their hashes. */
WRAPPER(pid_t, getpid, void)
{
    return 1;
}

WRAPPER(const char *, g_get_host_name, void)
{
    return "host";
}

WRAPPER(const char *, g_get_user_name, void)
{
    return "user";
}

WRAPPER(ssize_t, getrandom, void *buffer, size_t size, G_GNUC_UNUSED unsigned flags)
{
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)buffer)[i] = scheduler_random(256);
    return (ssize_t)size;
}

WRAPPER(void, sqlite3_randomness, int size, void *buffer)
{
    __wrap_getrandom(buffer, size, 0);
}
/* NOLINTEND(bugprone-reserved-identifier) */
