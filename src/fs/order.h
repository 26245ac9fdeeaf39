/* What a change waits for before its transaction: the seals of files that were closed before it,
 * and room for the journal. Owns nothing. Any thread may call, without any lock. */
#pragma once

#include "fs/fs.h"

enum order {
    ORDER_USUAL,
    ORDER_UNBORN,   /* of a file that has no content yet, so that no crash leaves it behind */
    ORDER_DELETION, /* goes on after a failed seal and on a full disk, since it may make room */
};

/* Enters the journal, unless it fails. */
struct error *order_enter(const struct fs *fs, enum order order);
/* The same, for a change of attributes. After ESTALE the kernel looks the path up once more. */
struct error *order_enter_to_change(const struct fs *fs, int64_t ino);
