/* What has happened to a name on the mount, as far as the order of a commit's steps depends on it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Changes are ordered by their turns, which are the numbers of their events. All changes of a
 * transaction share that of its last. This one is for whatever is older than all that is known. */
#define TURN_LONG_AGO 1

enum name_change_kind {
    NAME_FILLED,  /* it has got another inode */
    NAME_WRITTEN, /* its file has got other content, or a transaction has touched that */
    NAME_REMOVED, /* a reader on the mount could have missed it */
    NAME_LEFT,    /* perhaps only to be filled at once */
};

enum name_change_origin {
    ORIGIN_CALL,
    ORIGIN_TRANSACTION,
    ORIGIN_STEP, /* that is parked: its turn says where an earlier commit has put it */
};

struct name_change {
    enum name_change_kind kind;
    const char *path; /* as the store spells it, without a leading slash */
    int64_t ino;      /* 0 if it is not known */
    int64_t turn;
    int64_t line; /* orders the changes of one turn; 0 where they have no order */
    enum name_change_origin origin;
    bool is_gone; /* from the tree, so that the store may spell the path differently after all */
};

typedef void name_change_visitor(void *context, const struct name_change *change);
