#include "tests/core/scripts.h"

#define BOTH_KINDS "directory objects"
/* These lack all that a store of their kind may lack. */
#define POOR_STORES                                                                                \
    "directory+clear-text+no-overwrite+no-times+no-links+no-modes+coarse "                         \
    "objects+clear-text+no-conditions+no-hashes"
#define FAULTS "fail lose refuse restart forget"
#define RARE_FAULTS "power-cut replace"
#define COMMAND_FAULTS "lose refuse restart forget"

#define SOME_FILES "mount; mkdir d; write d/a 1 30; write x 2 30; write y 3 70000; sync"
#define AND_COLD "sync; read; remount store; audit"

/* It needs every kind of step: a move, a swap, a gathering and an early deletion, a replacement, a
 * large upload, a marker, the attic, a new time, a new mode and a late deletion. */
#define RICH_COMMIT                                                                                \
    "drop-in found/unread 1 16; mount; mkdir a; mkdir b; mkdir dir; mkdir tmp; write a/1 1 3; "    \
    "write b/2 2 3; write x 3 1; write y 4 1; write file 5 4; write dir/z 6 5; write old 7 3; "    \
    "write held 8 4; write changed 9 5; write tmp/part 10 8; sync; open 1 held kept",              \
        "rename a b exchange; rename x y exchange; delete file; mkdir file; rename dir/z file/z "  \
        "over; "                                                                                   \
        "delete dir; write dir 11 10; write changed 12 5; write tmp/large 13 300000; "             \
        "write tmp/_SUCCESS 0 0; rename tmp out over; rename found/unread moved over; "            \
        "utime moved 1000000000000000000; chmod a 0700; delete held; delete old; sync",            \
        "?close 1; " AND_COLD "; expect-hidden attic 0"

const struct sweep sweeps[] = {
    {"every_call_of_a_commit", BOTH_KINDS, FAULTS, 1, RICH_COMMIT},
    {"calls_of_a_commit_with_rare_faults", BOTH_KINDS, RARE_FAULTS, 5, RICH_COMMIT},
    {"calls_of_a_commit_on_poor_stores", POOR_STORES, FAULTS " " RARE_FAULTS, 31, RICH_COMMIT},
    {"every_call_for_one_large_file", BOTH_KINDS, FAULTS " " RARE_FAULTS, 1, SOME_FILES,
     "write y 4 300000; sync", AND_COLD},
    {"every_call_of_a_batch", BOTH_KINDS, COMMAND_FAULTS, 1, SOME_FILES,
     "apply rename:x:y,copy:d:e,remove:d/a wait", AND_COLD},
    {"every_call_of_a_transaction", BOTH_KINDS, COMMAND_FAULTS, 1, SOME_FILES,
     "begin .; delete @x; write @y 4 30; rename @d e over; commit wait", AND_COLD},
    {"every_call_of_a_snapshot", BOTH_KINDS, COMMAND_FAULTS, 1, SOME_FILES,
     "snapshot S1; delete x; write y 4 30; sync; restore S1 x in-place wait; delete-snapshot S1",
     "?delete-snapshot S1; " AND_COLD "; gc plain; expect-hidden attic 0"},
    {"every_call_of_a_pruning", BOTH_KINDS, COMMAND_FAULTS, 1,
     SOME_FILES "; gc history; chmod x 0600; sync", "gc history",
     AND_COLD "; gc history; expect-hidden log 1; expect-hidden checkpoint 1; audit"},
    {"calls_of_a_new_mount", BOTH_KINDS, "fail lose restart forget", 3, SOME_FILES, "remount store",
     "write x 4 30; " AND_COLD},
    {0}};

const struct script found_faults[] = {
    {"a_read_needs_no_room_in_the_cache",
     "start 1 objects cache_size=1G plain; mount; write a 1 2500000; remount store; begin .; "
     "write @b 2 3900000; options cache_size=4M; remount state; read"},
    {0}};
