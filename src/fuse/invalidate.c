/* Tells the kernel what has changed behind its back. That can wait for a running request, so it has
 * a thread of its own that holds no lock. */
#include <string.h>

#include "base/pool.h"
#include "base/scope.h"
#include "fuse/internal.h"

struct stale {
    int64_t id;
    char name[]; /* empty for the inode itself */
};

static void note_stale(void *context, int64_t id, const char *name)
{
    struct session *session = context;
    /* Names that the kernel does not cache need no word. */
    if (name && session->entry_timeout == 0)
        return;
    size_t size = name ? strlen(name) + 1 : 1;
    struct stale *stale = g_malloc(sizeof *stale + size);
    stale->id = id;
    memcpy(stale->name, name ? name : "", size);
    LOCKED(&session->lock);
    g_queue_push_tail(&session->stale, stale);
    session->queued++;
    pthread_cond_broadcast(&session->changed);
}

static void *deliver(void *argument)
{
    struct session *session = argument;
    LOCKED(&session->lock);
    while (session->invalidating) {
        g_autofree struct stale *stale = g_queue_pop_head(&session->stale);
        if (!stale) {
            pthread_cond_wait(&session->changed, &session->lock);
            continue;
        }
        pthread_mutex_unlock(&session->lock);
        if (*stale->name)
            fuse_lowlevel_notify_inval_entry(session->fuse, stale->id, stale->name,
                                             strlen(stale->name));
        else
            fuse_lowlevel_notify_inval_inode(session->fuse, stale->id, 0, 0);
        pthread_mutex_lock(&session->lock);
        session->delivered++;
        pthread_cond_broadcast(&session->changed);
    }
    return NULL;
}

static void stop_caching(void *context, bool stop)
{
    ((struct session *)context)->not_caching += stop ? 1 : -1;
}

static void await_dropped(void *context)
{
    struct session *session = context;
    LOCKED(&session->lock);
    for (uint64_t wanted = session->queued; session->invalidating && session->delivered < wanted;)
        pthread_cond_wait(&session->changed, &session->lock);
}

void invalidator_start(struct session *session)
{
    session->invalidating = true;
    session->invalidator = thread_start(deliver, session);
    fs_set_listener(session->fs,
                    (struct fs_listener){note_stale, stop_caching, await_dropped, session});
}

void invalidator_stop(struct session *session)
{
    fs_set_listener(session->fs, (struct fs_listener){0});
    pthread_mutex_lock(&session->lock);
    session->invalidating = false;
    pthread_cond_broadcast(&session->changed);
    pthread_mutex_unlock(&session->lock);
    pthread_join(session->invalidator, NULL);
    g_queue_clear_full(&session->stale, g_free);
}
