#include "fuse/reads.h"

#include "base/clock.h"
#include "base/scope.h"

struct reads {
    pthread_mutex_t lock;
    pthread_cond_t answered;
    GQueue running;
};

struct reads *reads_new(void)
{
    struct reads *reads = g_new(struct reads, 1);
    *reads = (struct reads){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, G_QUEUE_INIT};
    return reads;
}

void reads_free(struct reads *reads)
{
    g_free(reads);
}

/* LOCKED may hand off, and the flush could then get here first. */
void reads_begin(struct reads *reads, GList *read)
{
    pthread_mutex_lock(&reads->lock);
    g_queue_push_tail_link(&reads->running, read);
    pthread_mutex_unlock(&reads->lock);
}

void reads_end(struct reads *reads, GList *read)
{
    LOCKED(&reads->lock);
    g_queue_unlink(&reads->running, read);
    pthread_cond_broadcast(&reads->answered);
}

void reads_await(struct reads *reads, const void *handle)
{
    LOCKED(&reads->lock);
    while (g_queue_find(&reads->running, handle))
        clock_wait(&reads->answered, &reads->lock, NEVER);
}
