/* Who has begun each operation that a batch, a commit or a promotion has made, and what the
 * causes of its delay may tell them. Any thread calls these, with the journal's lock. */
#pragma once

#include "journal/journal.h"

/* The first user to be noted stays. */
void starter_put(struct journal *journal, int64_t operation, uint32_t uid);
/* Without one, it was root or the mount's owner. */
bool starter_get(struct journal *journal, int64_t operation, uint32_t *uid);

/* As int64_t, until the operation is settled: the directories in which the inodes that it has
 * changed have any name, and the inodes that it has moved. */
GArray *operation_directories(struct journal *journal, int64_t operation);
GArray *operation_moved_inodes(struct journal *journal, int64_t operation);
