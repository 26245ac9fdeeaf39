#include "fs/order.h"

#include "base/patience.h"
#include "fs/seals.h"
#include "journal/backlog.h"

/* A store that is down or stalled holds no writer up: the backlog then grows on. */
#define STALLED_AFTER (3 * SECOND)
#define LOOK_AGAIN (10 * MILLISECOND)

enum order order_of_change_to(const struct fs *fs, int64_t ino)
{
    return inodes_use(fs->inodes, ino).unborn ? ORDER_UNBORN : ORDER_USUAL;
}

static bool is_long_and_shrinking(const struct fs *fs)
{
    return dirty_uncut(fs->journal) >= DIRTY_TOO_MANY && !tree_is_frozen(fs->tree) &&
           clock_steady() - content_last_progress(fs->content) < STALLED_AFTER;
}

static void await_publisher(const struct fs *fs)
{
    struct patience patience = patience_begin(NEVER);
    AUTO_ERROR *interrupted = NULL;
    while (is_long_and_shrinking(fs) && !(interrupted = patience_check(&patience))) {
        journal_leave_unused(fs->journal);
        clock_sleep(LOOK_AGAIN);
        journal_enter_briefly(fs->journal);
    }
}

struct error *order_enter(const struct fs *fs, enum order order)
{
    struct error *error = (order == ORDER_UNBORN ? seals_await_begun : seals_await)(fs->seals);
    if (error && order != ORDER_DELETION)
        return error;
    error_free(error);
    journal_enter_briefly(fs->journal);
    if (order != ORDER_PROMPT)
        await_publisher(fs);
    error = order == ORDER_DELETION ? NULL : content_admit_change(fs->content);
    return error ? journal_leave(fs->journal, error) : NULL;
}
