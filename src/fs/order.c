#include "fs/order.h"

#include <errno.h>

#include "fs/seals.h"

struct error *order_enter(const struct fs *fs, enum order order)
{
    struct error *error = (order == ORDER_UNBORN ? seals_await_begun : seals_await)(fs->seals);
    if (error && order != ORDER_DELETION)
        return error;
    error_free(error);
    journal_enter_briefly(fs->journal);
    error = order == ORDER_DELETION ? NULL : content_admit_change(fs->content);
    return error ? journal_leave(fs->journal, error) : NULL;
}

/* The kernel does not say whether a request came by a name or by a descriptor. */
static bool came_by_stale_name(const struct fs *fs, int64_t ino)
{
    struct node node;
    return inodes_has_vanished(fs->inodes, ino) && !inodes_use(fs->inodes, ino).holders &&
           node_get(fs->journal, ino, &node) && node.nlink == 0;
}

struct error *order_enter_to_change(const struct fs *fs, int64_t ino)
{
    TRY(order_enter(fs, inodes_use(fs->inodes, ino).unborn ? ORDER_UNBORN : ORDER_USUAL));
    return came_by_stale_name(fs, ino) ? journal_leave(fs->journal, error_posix(ESTALE)) : NULL;
}
