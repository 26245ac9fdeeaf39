#include "fuse/notifier.h"

#include <string.h>

#include "base/pool.h"

struct notifier {
    struct fuse_session *fuse;
    struct stale *stale;
    pthread_t thread;
};

static void *deliver(void *argument)
{
    const struct notifier *notifier = argument;
    for (struct stale_item *item; (item = stale_next(notifier->stale)); g_free(item)) {
        if (*item->name)
            fuse_lowlevel_notify_inval_entry(notifier->fuse, item->id, item->name,
                                             strlen(item->name));
        else
            fuse_lowlevel_notify_inval_inode(notifier->fuse, item->id, 0, 0);
    }
    return NULL;
}

struct notifier *notifier_start(struct fuse_session *fuse, struct stale *stale)
{
    struct notifier *notifier = g_new(struct notifier, 1);
    *notifier = (struct notifier){.fuse = fuse, .stale = stale};
    stale_attach(stale, true);
    notifier->thread = thread_start(deliver, notifier);
    return notifier;
}

void notifier_stop(struct notifier *notifier)
{
    if (!notifier)
        return;
    stale_attach(notifier->stale, false);
    pthread_join(notifier->thread, NULL);
    g_free(notifier);
}
