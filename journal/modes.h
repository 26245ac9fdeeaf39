/* What is still to be done about modes on the store. It is kept among the settings. */
#pragma once

#include "journal/journal.h"

/* Why an inode does not have its mode on the store yet. */
enum mode_debt {
    MODE_SETTLED,
    MODE_WAITS,   /* opening it now would show parked content */
    MODE_REFUSED, /* the store has refused to close it */
};

void mode_debt_set(struct journal *journal, int64_t ino, enum mode_debt debt);
/* The inodes with at least that debt, as int64_t. */
GArray *mode_debts(struct journal *journal, enum mode_debt least);
/* The parked inodes, or only those whose content has not reached the store. */
GArray *parked_inodes(struct journal *journal, bool only_held);
/* Makes the next commit take them along. */
void mode_debts_park(struct journal *journal);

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
