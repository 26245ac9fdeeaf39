#include "fuse/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/blocking.h"
#include "base/clock.h"
#include "base/pool.h"
#include "base/scope.h"

/* Each request that waits for the store holds one. */
#define MAX_THREADS 1024
/* The largest write that libfuse lets the kernel send, and its header. */
#define REQUEST_SIZE ((size_t)(256 + 1) * (size_t)getpagesize())
#define SPARE_BUFFERS 8
/* Waking a processor costs more than a small request. So while requests follow each other closely,
 * the thread stays awake this long for the next, and gives way to any other that has work. */
#define STAY_AWAKE (MILLISECOND / 20)
/* A program that never pauses must not keep a daemon that was told to stop. */
#define MOST_WHILE_STOPPING 4096

struct loop {
    struct fuse_session *fuse;
    int device, stop, ended; /* the last two are eventfds */
    struct pool *threads;
    atomic_int errnum; /* that has ended it, or 0 */
    atomic_bool stopping;
    atomic_uint while_stopping;
    bool in_burst; /* only the request thread uses it */

    pthread_mutex_t lock;
    GQueue buffers;
};

struct leader {
    struct loop *loop;
    bool leads;
};

static void *take_buffer(struct loop *loop)
{
    LOCKED(&loop->lock);
    return g_queue_pop_head(&loop->buffers) ?: g_malloc(REQUEST_SIZE);
}

static void return_buffer(struct loop *loop, void *buffer)
{
    LOCKED(&loop->lock);
    if (loop->buffers.length < SPARE_BUFFERS)
        g_queue_push_head(&loop->buffers, buffer);
    else
        g_free(buffer);
}

static void await_request(struct loop *loop, int64_t idle_since)
{
    struct pollfd waits[] = {{.fd = loop->device, .events = POLLIN},
                             {.fd = loop->stop, .events = POLLIN}};
    if (loop->in_burst && clock_steady() - idle_since < STAY_AWAKE) {
        sched_yield();
        return;
    }
    poll(waits, G_N_ELEMENTS(waits), -1);
    loop->in_burst = clock_steady() - idle_since < 4 * STAY_AWAKE;
}

/* Returns the request's size, or 0 at the end. ENOENT is for a request that was interrupted. */
static size_t receive(struct loop *loop, void *buffer)
{
    for (int64_t idle_since = clock_steady();;) {
        bool stopping = loop->stopping;
        if (stopping && ++loop->while_stopping > MOST_WHILE_STOPPING)
            return 0;
        ssize_t size = read(loop->device, buffer, REQUEST_SIZE);
        if (size >= 0)
            return size;
        if (errno != EAGAIN && errno != EINTR && errno != ENOENT) {
            loop->errnum = errno;
            return 0;
        }
        if (errno == EAGAIN && stopping)
            return 0;
        if (fuse_session_exited(loop->fuse))
            eventfd_write(loop->ended, 1);
        await_request(loop, idle_since);
    }
}

static void lead(void *argument);

static void hand_off(void *context)
{
    struct leader *self = context;
    self->leads = false;
    pool_submit(self->loop->threads, lead, self->loop, false);
}

static void lead(void *argument)
{
    struct leader self = {argument, true};
    struct fuse_buf request = {.mem = take_buffer(self.loop)};
    while (self.leads && (request.size = receive(self.loop, request.mem))) {
        blocking_watch(hand_off, &self);
        fuse_session_process_buf(self.loop->fuse, &request);
        blocking_watch(NULL, NULL);
    }
    return_buffer(self.loop, request.mem);
    if (self.leads)
        eventfd_write(self.loop->ended, 1);
}

struct error *loop_start(struct fuse_session *fuse, struct loop **result)
{
    struct loop *loop = *result = g_new(struct loop, 1);
    *loop = (struct loop){.fuse = fuse,
                          .device = fuse_session_fd(fuse),
                          .stop = eventfd(0, EFD_CLOEXEC),
                          .ended = eventfd(0, EFD_CLOEXEC),
                          .threads = pool_new(MAX_THREADS),
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    if (loop->stop < 0 || loop->ended < 0 || fcntl(loop->device, F_SETFL, O_NONBLOCK))
        return error_system(errno, "serve the mount");
    pool_submit(loop->threads, lead, loop, false);
    return NULL;
}

/* Signals get through only during the wait, so that none can slip in just before it. */
struct error *loop_await_end(struct loop *loop, bool *signalled)
{
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &usual);
    struct pollfd ended = {.fd = loop->ended, .events = POLLIN};
    while (!fuse_session_exited(loop->fuse) && ppoll(&ended, 1, NULL, &usual) <= 0) {
    }
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    *signalled = loop->errnum == 0;
    fuse_session_exit(loop->fuse);
    return loop->errnum && loop->errnum != ENODEV ? error_system(loop->errnum, "serve the mount")
                                                  : NULL;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    loop->stopping = true;
    eventfd_write(loop->stop, 1);
    pool_free(loop->threads);
    g_queue_clear_full(&loop->buffers, g_free);
    scope_close(&loop->stop);
    scope_close(&loop->ended);
    g_free(loop);
}
