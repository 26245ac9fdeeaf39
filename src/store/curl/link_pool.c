#include "store/curl/link_pool.h"

#include "base/clock.h"
#include "base/lease.h"
#include "base/scope.h"

#define PAUSE_AFTER_REFUSAL (10 * SECOND)
#define PAUSE_BETWEEN_GROWTH (200 * MILLISECOND)

struct link_pool {
    const struct store *store;
    struct tls tls;
    struct lateness lateness;
    size_t link_size;

    pthread_mutex_t lock;
    pthread_cond_t returned;
    GQueue idle;    /* warm links, the last used first */
    unsigned count; /* idle and taken */
    unsigned limit; /* what the server is believed to allow */
    int64_t grow_at;
};

struct link_pool *link_pool_new(const struct store *store, const struct store_config *config,
                                size_t link_size)
{
    return NEW(struct link_pool, .store = store, .tls = tls_from_config(config),
               .link_size = link_size, .limit = store->connections,
               .lock = PTHREAD_MUTEX_INITIALIZER, .returned = PTHREAD_COND_INITIALIZER);
}

void link_pool_free(struct link_pool *pool)
{
    g_queue_clear_full(&pool->idle, (GDestroyNotify)link_free);
    tls_clear(&pool->tls);
    g_free(pool);
}

/* A server's limit may be shared with other clients, so it is tried again, one link at a time. */
static bool has_room(struct link_pool *pool)
{
    if (pool->count == pool->limit && pool->limit < pool->store->connections &&
        clock_steady() >= pool->grow_at) {
        pool->limit++;
        pool->grow_at = clock_steady() + PAUSE_BETWEEN_GROWTH;
    }
    return pool->count < pool->limit;
}

struct error *link_pool_take(struct link_pool *pool, struct link **link)
{
    TRY(lease_begin_call());
    LOCKED(&pool->lock);
    while (!pool->store->cancelled) {
        if ((*link = g_queue_pop_head(&pool->idle)))
            return NULL;
        if (has_room(pool)) {
            pool->count++;
            *link = link_new(pool->link_size, pool->store, &pool->tls, &pool->lateness);
            return NULL;
        }
        clock_wait(&pool->returned, &pool->lock, clock_steady() + STORE_WATCH_INTERVAL);
    }
    return store_cancellation();
}

void link_pool_return(struct link_pool *pool, struct link *link)
{
    if (!link->is_warm)
        g_clear_pointer(&link, link_free);
    LOCKED(&pool->lock);
    if (link)
        g_queue_push_head(&pool->idle, link);
    else
        pool->count--;
    pthread_cond_signal(&pool->returned);
}

unsigned link_pool_count(struct link_pool *pool)
{
    LOCKED(&pool->lock);
    return pool->count;
}

bool link_pool_shrink(struct link_pool *pool, struct link *link)
{
    link_disconnect(link);
    LOCKED(&pool->lock);
    if (pool->count == 1)
        return false;
    link_free(link);
    pool->limit = --pool->count;
    pool->grow_at = clock_steady() + PAUSE_AFTER_REFUSAL;
    return true;
}
