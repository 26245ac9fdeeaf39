#include "publish/write_group.h"

#include "base/pool.h"
#include "base/scope.h"
#include "base/sync.h"

#define GROUP_SIZE 32
#define LONGEST_WAIT (10 * MILLISECOND)

struct write_group {
    struct journal *journal;
    void (*write)(void *context, void *item);
    void *context;
    struct pool *timer;
    struct wakeup closing;

    pthread_mutex_t writing;
    struct error *failure;

    pthread_mutex_t lock;
    GPtrArray *items;
    bool timer_runs;
};

struct write_group *write_group_new(struct journal *journal,
                                    void (*write)(void *context, void *item), void *context)
{
    return NEW(struct write_group, .journal = journal, .write = write, .context = context,
               .timer = pool_new(1), .closing = WAKEUP_INITIALIZER,
               .writing = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER,
               .items = g_ptr_array_new());
}

void write_group_free(struct write_group *group)
{
    wakeup_signal(&group->closing);
    pool_free(group->timer);
    g_assert(group->items->len == 0);
    g_ptr_array_unref(group->items);
    error_free(group->failure);
    g_free(group);
}

static void **take_items(struct write_group *group, size_t *count)
{
    LOCKED(&group->lock);
    return g_ptr_array_steal(group->items, count);
}

/* With `writing`. */
static void write_items(struct write_group *group)
{
    size_t count;
    g_autofree void **items = take_items(group, &count);
    if (count == 0)
        return;
    journal_enter_briefly(group->journal);
    for (size_t i = 0; i < count; i++)
        group->write(group->context, items[i]);
    group->failure = error_first(group->failure, journal_leave(group->journal, NULL));
}

struct error *write_group_flush(struct write_group *group)
{
    LOCKED(&group->writing);
    write_items(group);
    return error_copy(group->failure);
}

static void write_later(void *argument)
{
    struct write_group *group = argument;
    wakeup_wait(&group->closing, clock_steady() + LONGEST_WAIT);
    LOCKED(&group->writing);
    pthread_mutex_lock(&group->lock);
    group->timer_runs = false;
    pthread_mutex_unlock(&group->lock);
    write_items(group);
}

struct error *write_group_add(struct write_group *group, void *item)
{
    pthread_mutex_lock(&group->lock);
    g_ptr_array_add(group->items, item);
    bool full = group->items->len >= GROUP_SIZE, starts_timer = !group->timer_runs;
    group->timer_runs = true;
    pthread_mutex_unlock(&group->lock);
    if (starts_timer)
        pool_submit(group->timer, write_later, group, false);
    return full ? write_group_flush(group) : NULL;
}
