/* How far the pass over the modes on the store has come. */
#pragma once

#include "journal/backlog.h"

/* A pass over all directories closes what lies on the store too openly. Its position is the inode
 * of the last directory that it has done, or one of these. */
enum {
    MODE_PASS_BLOCKED = -3, /* due once the store takes modes */
    MODE_PASS_OVER,
    MODE_PASS_DUE,
    MODE_PASS_UNKNOWN
};

int64_t mode_pass_position(struct journal *journal);
bool mode_pass_is_running(struct journal *journal);
void mode_pass_move(struct journal *journal, int64_t position);
/* The inodes of the next few directories, as int64_t. */
GArray *mode_pass_next(struct journal *journal, int limit);
