#include "tree/stale.h"

#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/scope.h"

struct stale {
    atomic_int forbidders;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    GQueue items;
    uint64_t added, taken, delivered;
    bool attached;
};

struct stale *stale_new(void)
{
    struct stale *stale = g_new(struct stale, 1);
    *stale = (struct stale){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    return stale;
}

void stale_free(struct stale *stale)
{
    g_queue_clear_full(&stale->items, g_free);
    g_free(stale);
}

void stale_attach(struct stale *stale, bool attached)
{
    LOCKED(&stale->lock);
    stale->attached = attached;
    pthread_cond_broadcast(&stale->changed);
}

bool stale_is_attached(struct stale *stale)
{
    LOCKED(&stale->lock);
    return stale->attached;
}

void stale_add(struct stale *stale, int64_t id, const char *name)
{
    LOCKED(&stale->lock);
    if (!stale->attached)
        return;
    size_t size = name ? strlen(name) + 1 : 1;
    struct stale_item *item = g_malloc(sizeof *item + size);
    item->id = id;
    memcpy(item->name, name ? name : "", size);
    g_queue_push_tail(&stale->items, item);
    stale->added++;
    pthread_cond_broadcast(&stale->changed);
}

struct stale_item *stale_next(struct stale *stale)
{
    LOCKED(&stale->lock);
    stale->delivered = stale->taken;
    pthread_cond_broadcast(&stale->changed);
    while (stale->attached && g_queue_is_empty(&stale->items))
        clock_wait(&stale->changed, &stale->lock, NEVER);
    stale->taken += stale->attached;
    return stale->attached ? g_queue_pop_head(&stale->items) : NULL;
}

void stale_await(struct stale *stale)
{
    LOCKED(&stale->lock);
    for (uint64_t wanted = stale->added; stale->attached && stale->delivered < wanted;)
        clock_wait(&stale->changed, &stale->lock, NEVER);
}

void stale_forbid_caching(struct stale *stale, bool forbid)
{
    stale->forbidders += forbid ? 1 : -1;
}

bool stale_allows_caching(const struct stale *stale)
{
    return stale->forbidders == 0;
}
