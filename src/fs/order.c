#include "fs/order.h"

#include "fs/seals.h"

enum order order_of_change_to(const struct fs *fs, int64_t ino)
{
    return inodes_use(fs->inodes, ino).unborn ? ORDER_UNBORN : ORDER_USUAL;
}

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
