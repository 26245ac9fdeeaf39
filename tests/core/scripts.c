#include "tests/core/scripts.h"

#define BOTH_KINDS "directory objects"
/* These lack all that a store of their kind may lack. */
#define POOR_STORES                                                                                \
    "directory+clear-text+no-overwrite+no-times+no-links+no-modes+coarse "                         \
    "objects+clear-text+no-conditions+no-hashes"
#define RCLONE "objects+in-place+no-conditions+no-part-copies"
#define GARAGE "objects+no-conditions"
#define GOOGLE "objects+joins-blindly+no-part-copies"
#define AZURE "objects+blocks+new-etags+bends-paths"
#define WEBDAV "directory+no-flush+no-append+no-links+no-modes"
#define FAULTS "fail lose refuse restart forget"
#define RARE_FAULTS "power-cut replace"
#define COMMAND_FAULTS "lose refuse restart forget"

#define SOME_FILES "mount; mkdir d; write d/a 1 30; write x 2 30; write y 3 70000; sync"
#define AND_COLD "sync; read; remount store; audit"

#define SOME_PARKED                                                                                \
    SOME_FILES "; snapshot S1; refusal name; rename x locked over; write d/locked 4 30; sync"
#define LINK_OVER_SNAPSHOT                                                                         \
    "mount; write old 1 30; write x 2 30; sync; snapshot S1; refusal large; "                      \
    "write x 3 300000; link x y; rename y old over; sync; "
#define REFUSED_CHMOD                                                                              \
    "start 1 directory lease=1 hurried,stubborn; mount; mkdir odd#name; sync; refusal key; "       \
    "chmod odd#name 0700; sync; "
#define LARGE_DIRECTORY                                                                            \
    "options refresh=1,commit_size=3; mount; mkdir d; mkdir d/s; mkdir d/s/empty; "                \
    "write d/a 1 30; write d/s/b 2 300000; link d/a d/s/c; link d/a x; write d/z 3 30; "           \
    "write d/s/_SUCCESS 4 1; symlink d/l; sync"
#define MANY_IN_BUCKET QUEUED_ON("objects") "write-many d 20; mkdir d/s; write-many d/s 10; sync; "
#define MARKED_IN_BUCKET MANY_IN_BUCKET "write d/_SUCCESS 1 1; sync; "
/* A listing of p merges the rest of the move with the later changes. */
#define MERGED_MOVE(changes)                                                                       \
    "options lease=1,refresh=1,commit_size=4; mount; mkdir p; write p/x 1 30; mkdir d; mkdir "     \
    "d/s; "                                                                                        \
    "write-many d/s 4; write-many d 6; sync; halt-move d e 2; delete p/x; " changes "; "           \
    "delete-copies p; pause 2000; read"
#define REUSE "mkdir d; mkdir d/s; write d/s/0 7 30"
/* The same on a mount of its own, before any source is deleted. */
#define HALF_MOVED(options, links, to, changes, then)                                              \
    "start 1 objects lease=1,refresh=1,commit_size=4" options " hurried; mount; mkdir p; "         \
    "write p/x 1 30; mkdir d; mkdir d/s; write-many d/s 2; write-many d 4; " links "sync; "        \
    "halt-move d " to " 1; delete p/x; " changes "; delete-copies p; " LISTED then
#define SMALL_MOVE_HALTED                                                                          \
    "start 1 objects lease=1,refresh=1 hurried; mount; mkdir p; write p/x 1 30; mkdir d; "         \
    "write-many d 4; sync; rename d e over; halt-at d; "
#define LISTED "pause 2000; read; "
#define RESUMED "pause 9000; end-pressure; audit"
/* A successor has no cache that could hide a loss. */
#define TAKEN_OVER "halt-at .stagefs/done; stop forget 0; audit"
#define LINKS "mkdir d/t; link d/0 d/t/l; mkdir d/u; link d/0 d/u/m; "
#define NAMESAKES "mkdir d/t; link d/0 d/t/0; mkdir d/u; link d/0 d/u/0; "
#define REUSE_ALL "mkdir d; mkdir d/s; mkdir d/t; mkdir d/u"
#define LINK_PARKED                                                                                \
    HALF_MOVED(                                                                                    \
        "", LINKS, "e", REUSE_ALL,                                                                 \
        "halt-at d; delete-duplicates d/t e/t; pause 9000; halt-at .stagefs/done; write q 9 30; "  \
        "halt-at .stagefs/stage; ")
#define MARKER_ABOVE_ONLY_THE_COPIES                                                               \
    HALF_MOVED("", "mkdir g; ", "g/e", "mkdir d; write g/_SUCCESS 7 1",                            \
               "halt-at g/_SUCCESS; delete-duplicates d g/e; ")
/* An outside writer deletes a directory and makes it again, while a commit waits to fill it. */
#define FOUND_AGAIN(changes)                                                                       \
    "start 1 objects lease=1,refresh=1 hurried; mount; mkdir d; write d/a 1 30; sync; "            \
    "refusal records; " changes "; delete d/a; pause 2000; rename d e over; "                      \
    "remove-outside d; " LISTED "write-meanwhile d/x 2 30; end-pressure; audit"
/* The same, but it stays away, and the mount changes more before a listing sees that. */
#define REMOVED_MEANWHILE(changes, later)                                                          \
    "start 1 directory lease=1,refresh=1 hurried; mount; mkdir d; mkdir g; write g/x 1 30; "       \
    "write d/a 2 30; sync; refusal records; delete d/a; " changes "; pause 2000; " later "; "      \
    "remove-outside d; " LISTED "end-pressure; audit; remount store; audit"
#define THREE_BACKUPS                                                                              \
    "start 1 objects lease=1,refresh=1 hurried; mount; mkdir a; mkdir b; mkdir c; "                \
    "write a/x 1 30; write b/y 2 30; link a/x b/x; link a/x c/x; sync; "
#define RECORDED_LINKS                                                                             \
    "start 1 objects lease=1,links=record hurried; mount; mkdir d; write x 1 30; "                 \
    "write token 2 1; write old 3 30; link x d/part; sync; refusal large; "
#define REVERTING "options lease=1,on_kill=revert; "
#define KILLS                                                                                      \
    "write-killed y 4 70000; write-killed new 5 30; open 1 x emptied; pwrite 1 0 6 30; fsync 1; "  \
    "pwrite 1 30 7 30; kill 1"
#define HELD_BY_SNAPSHOT SOME_FILES "; snapshot S1; delete y; sync"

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

/* It takes 18 s, of which the first part in an object store takes 16. */
#define SLOW_UPLOAD(connections)                                                                   \
    "options lease=1,bwlimit=1M,connections=" #connections "; mount; write-fsync a 1 19000000; "
#define CUT_OFF(connections) SLOW_UPLOAD(connections) "pause 17500; outage 60000; pause 20000; "
#define SENT_ONCE "sync; expect-sent 19000000 24000000; expect-room 100000; read"
/* Each of its pieces keeps a few bytes in use. */
#define REWRITTEN "options lease=1,cache_size=4M; mount; open 1 a kept; rewrite 1 5; "

#define PROGRAM(name, options)                                                                     \
    "options lease=1" options "; mount; prepare-program " name, "program " name " a; sync", "sync"

/* A put, a copy from staging and from a real name, deletions, and an upload in parts. */
#define CHANGES_OF_EACH_KIND                                                                       \
    "write new 4 30; write big 5 300000; rename x moved over; delete d/a; sync; write y 6 "        \
    "300000; sync"
#define THE_SAME_NAMES_AGAIN                                                                       \
    "delete new; write big 7 30; rename moved x over; write d/a 8 30; write y 9 30; sync; "

/* The cache has nothing of y in the end. */
#define OVERTAKEN(change)                                                                          \
    "options lease=1,cache_size=4M; " SOME_FILES "; hold-late-puts; late-change 1; " change        \
    "; sync; write y 5 300000; sync; "                                                             \
    "write filler 6 4100000; sync; delete filler; sync"
#define BUILT_ON_Y "append y 7 30; sync; rename y z over; write y 8 30; sync; delete y; sync"

const struct sweep sweeps[] = {
    {"markers_of_a_log", BOTH_KINDS, FAULTS, 3, PROGRAM("log", "")},
    {"markers_of_a_pruning", BOTH_KINDS, FAULTS, 4, PROGRAM("prune", ",keep=1d")},
    {"markers_that_are_rewritten", BOTH_KINDS, FAULTS, 4, PROGRAM("release", ",keep=1d")},
    {"markers_of_a_job_that_runs_again", BOTH_KINDS, FAULTS, 4, PROGRAM("rerun", "")},
    {"markers_of_a_replaced_directory", BOTH_KINDS, FAULTS, 4, PROGRAM("swap", "")},
    {"markers_of_a_transaction", BOTH_KINDS, FAULTS, 4, PROGRAM("run", "")},
    {"every_call_of_a_commit", BOTH_KINDS, FAULTS, 1, RICH_COMMIT},
    {"calls_of_a_commit_with_rare_faults", BOTH_KINDS, RARE_FAULTS, 9, RICH_COMMIT},
    {"calls_of_a_commit_with_a_refused_login", "directory", "login", 3, RICH_COMMIT},
    {"calls_of_a_commit_on_poor_stores", POOR_STORES, FAULTS " " RARE_FAULTS, 31, RICH_COMMIT},
    {"calls_of_a_commit_on_other_providers", RCLONE " " AZURE, FAULTS " " RARE_FAULTS, 23,
     RICH_COMMIT},
    {"puts_of_a_commit", BOTH_KINDS " " RCLONE " " WEBDAV, "late cut", 1, RICH_COMMIT},
    {"puts_before_a_restart", BOTH_KINDS " " RCLONE, "late cut", 2, SOME_FILES "; hold-late-puts",
     "write x 4 30; snapshot S1; delete y; gc checkpoint; stop restart 0",
     "write x 5 30; audit; delete-snapshot S1; gc history; ?land; " AND_COLD},
    {"changes_that_land_after_later_ones", "objects " GARAGE " " RCLONE " " AZURE, "late", 1,
     SOME_FILES "; hold-late-puts", CHANGES_OF_EACH_KIND,
     THE_SAME_NAMES_AGAIN "?land; expect-undone; " AND_COLD},
    {"changes_that_land_while_the_writer_is_dead", GARAGE " " AZURE "+no-conditions", "late", 1,
     SOME_FILES "; hold-late-puts", CHANGES_OF_EACH_KIND,
     THE_SAME_NAMES_AGAIN "fault landing 1; stop restart 0; read; " AND_COLD},
    {"a_put_that_lands_at_each_call_of_a_later_commit", GARAGE " " AZURE "+no-conditions",
     "landing", 2, OVERTAKEN("write y 4 30"), BUILT_ON_Y, AND_COLD},
    {"a_deletion_that_lands_at_each_call_of_a_later_commit", "objects", "landing", 2,
     OVERTAKEN("delete y"), BUILT_ON_Y, AND_COLD},
    {"puts_of_a_file_that_is_watched", WEBDAV " " RCLONE, "late", 1, SOME_FILES,
     "write y 4 1100000; write z 5 9000000; sync", "write y 6 30; sync; ?land; " AND_COLD},
    {"calls_for_one_large_file_on_other_providers", RCLONE " " GOOGLE " " AZURE, FAULTS, 3,
     SOME_FILES, "write y 4 300000; sync", AND_COLD},
    {"calls_for_archived_objects", "objects " AZURE, COMMAND_FAULTS, 5,
     SOME_FILES "; remount store; archive .",
     "append y 4 30; rename x z over; write x 5 30; rename d e over; sync; ?mend; sync", AND_COLD},
    {"calls_of_a_queue", BOTH_KINDS, "lose refuse restart forget", 13,
     "options lease=1,commit_size=2; " SOME_FILES "; outage 9000; write x 4 30; link x d/b; "
     "rename d e over; note e/a y; write e/_SUCCESS 0 0; rename x y exchange; delete e/a; "
     "mkdir d; rename e/b d/a over; write y 5 700; chmod e 0700",
     "mend; sync", AND_COLD},
    {"calls_of_a_large_move", "objects", FAULTS " " RARE_FAULTS, 7, LARGE_DIRECTORY,
     "rename d e over; write e/_SUCCESS 0 0; mkdir d; write d/a 7 30; sync", AND_COLD},
    {"calls_of_a_large_move_that_was_merged", "objects", "restart forget", 11,
     MERGED_MOVE("rename e f over; " REUSE), "mend; sync", AND_COLD},
    {"calls_of_a_merged_move_whose_copies_are_gone", "objects", "restart forget", 3,
     MERGED_MOVE("mkdir d; mkdir d/s; link e/0 e/s/l") "; delete-copies e", "mend; sync", AND_COLD},
    {"calls_of_a_second_move_whose_copies_are_gone", "objects", "forget", 5,
     MERGED_MOVE("rename e f over; " REUSE) "; delete-copies e", "mend; sync", AND_COLD},
    {"calls_for_many_parked_files", BOTH_KINDS, "lose restart forget", 13,
     "options lease=1,commit_size=2; " SOME_FILES "; refusal staging; write-many d 5; "
     "write x 4 30; sync; link y d/_SUCCESS; sync",
     "mend; rename d e over; sync", AND_COLD},
    {"calls_of_a_checkpoint_beside_shelved_files", "directory", "forget", 7,
     "options lease=1,commit_size=1; mount; mkdir locked; sync; refusal name; "
     "write-many locked 4; pause 3000",
     "checkpoint", "?mend; " AND_COLD},
    {"every_call_for_one_large_file", BOTH_KINDS, FAULTS " " RARE_FAULTS, 1, SOME_FILES,
     "write y 4 300000; sync", AND_COLD},
    {"calls_of_a_commit_of_changed_links", BOTH_KINDS, FAULTS, 4,
     "mount; mkdir 1; mkdir 2; write 1/f 1 30; note 1/f x-long; link 1/f 1/g; link 1/f 2/f; "
     "link 1/f 2/g; link 1/f h; sync",
     "mkdir 3; link 2/f 3/f; delete 1/f; rename 1/g 3/g over; rename 2 4 over; chmod h 0600; sync",
     AND_COLD},
    {"calls_of_a_resumed_upload", BOTH_KINDS " " AZURE, "fail lose restart power-cut", 19,
     CUT_OFF(1) "mend", "sync", SENT_ONCE},
    {"calls_that_move_pieces", BOTH_KINDS, "lose refuse restart", 23, REWRITTEN "read",
     "rewrite 1 3", "?close 1; sync; read"},
    {"every_call_of_a_batch", BOTH_KINDS, COMMAND_FAULTS, 1, SOME_FILES,
     "apply rename:x:y,copy:d:e,remove:d/a wait", AND_COLD},
    {"every_call_of_a_transaction", BOTH_KINDS, COMMAND_FAULTS, 1, SOME_FILES,
     "begin .; delete @x; write @y 4 30; rename @d e over; commit wait", AND_COLD},
    {"journal_failures_of_a_service_user", "directory", "journal", 3,
     SOME_FILES "; begin d; write @b 4 30",
     "apply-as stranger remove:x no-wait; ?commit-as owner no-wait; "
     "?apply-as owner copy:d:e,remove:y no-wait",
     "sync; audit"},
    {"calls_of_a_transaction_with_a_batch", BOTH_KINDS, COMMAND_FAULTS, 3, SOME_FILES,
     "begin d; write @b 4 30; commit-with present:x,mkdir:old,rename:x:old/x wait", AND_COLD},
    {"calls_of_a_transaction_that_waits", BOTH_KINDS, COMMAND_FAULTS, 5,
     SOME_FILES
     "; refusal large; begin .; delete @x; write @y 4 300000; rename @d e over; write @e/b 5 30",
     "commit no-wait; write z 6 30; sync; delete y; sync", AND_COLD},
    {"every_call_of_a_snapshot", BOTH_KINDS, COMMAND_FAULTS, 1, SOME_FILES,
     "snapshot S1; delete x; write y 4 30; sync; restore S1 x in-place wait; delete-snapshot S1",
     "?delete-snapshot S1; " AND_COLD "; gc plain; expect-hidden attic 0"},
    {"every_call_of_a_pruning", BOTH_KINDS, COMMAND_FAULTS, 1,
     SOME_FILES "; gc history; chmod x 0600; sync", "gc history",
     AND_COLD "; gc history; expect-hidden log 1; expect-hidden checkpoint 1; audit"},
    {"gc_says_done_only_once_it_is", BOTH_KINDS, "lose refuse", 2,
     SOME_FILES "; gc history; chmod x 0600; sync", "gc history", "expect-hidden checkpoint 1"},
    {"statements_of_a_commit", BOTH_KINDS, "journal", 7, RICH_COMMIT},
    {"a_failed_commit_keeps_no_content_alive", "directory", "journal", 1, "mount; write x 1 30",
     "sync", "sync; delete x; sync; expect-hidden attic 0"},
    {"statements_of_a_recovery", BOTH_KINDS, "journal", 1,
     SOME_FILES "; outage 9000; write y 4 300000; delete x; open 1 d/a kept; pwrite 1 5 0 70000",
     "stop restart 0", AND_COLD},
    {"statements_of_a_sweep", BOTH_KINDS, "journal", 3, SOME_FILES "; snapshot S1",
     "delete x; write y 4 30; sync", "restore S1 x in-place wait; " AND_COLD},
    {"power_cuts_while_files_reach_the_disk", "directory", "power", 11, "mount; outage 9000",
     "write-fsync a 1 70000; write b 2 70000; write-fsync c 3 30; overwrite a 5 4 70000; "
     "open 1 d kept; pwrite 1 0 5 70000; rename d e over; pause 20",
     "?close 1; mend; read"},
    {"calls_of_a_promotion", BOTH_KINDS, COMMAND_FAULTS, 3, SOME_FILES,
     "promote d x replace; promote-local tree 4 30 e plain", AND_COLD},
    {"calls_of_a_promotion_that_is_taken_up", "directory", COMMAND_FAULTS, 5, SOME_FILES,
     "promote-local tree 4 30 e watched", AND_COLD},
    {"one_failed_call_does_not_end_a_promotion", "directory", "fail", 1,
     "mount; write x 1 30; sync", "promote x y plain", "sync"},
    {"calls_of_an_inbox", BOTH_KINDS, COMMAND_FAULTS, 2, SOME_FILES "; mkdir old; remount store",
     "inbox x d old works", "?inbox x d old works; " AND_COLD},
    {"calls_of_a_rescue", BOTH_KINDS, COMMAND_FAULTS, 3, SOME_FILES, "write-killed y 4 30; sync",
     "sync; remount store; ?restore-event in-place wait; audit"},
    {"calls_of_a_revert", BOTH_KINDS, COMMAND_FAULTS, 3, REVERTING SOME_FILES, KILLS "; sync",
     "sync; remount store; ?restore-event in-place wait; audit; check-feed"},
    {"journal_failures_of_a_revert", "directory", "journal", 3, REVERTING SOME_FILES, KILLS,
     "sync; audit"},
    {"power_cuts_in_a_revert", "directory", "power", 3, REVERTING SOME_FILES, KILLS, "sync; audit"},
    {"calls_that_free_a_full_store", BOTH_KINDS, COMMAND_FAULTS " power-cut", 5,
     HELD_BY_SNAPSHOT "; fill-store 0", "delete d/a; ?drop-snapshot S1; sync",
     "?drop-snapshot S1; ?expect-free 50000; audit; ?delete-snapshot S1; " AND_COLD
     "; gc plain; expect-hidden attic 0; expect-hidden snapshot 0"},
    {"calls_that_expire_on_a_full_store", BOTH_KINDS, COMMAND_FAULTS, 11,
     "options lease=1,keep=1d; " SOME_FILES "; delete y; sync; fill-store 0; delete x; sync",
     "expire", "expire; ?expect-free 50000; " AND_COLD "; expect-hidden attic 0"},
    {"calls_that_find_out_that_a_store_folds", "directory+folds-case", "refuse", 1,
     "options lease=1", "mount", "write b 1 30; sync; write B 2 30; sync"},
    {"calls_of_a_listing_in_batches", BOTH_KINDS, "fail restart forget", 3,
     "drop-in d/_SUCCESS 0 0; drop-in d/a 1 16; drop-in d/b 2 16; drop-in d/c/e 3 16; "
     "drop-in d/f 4 16; options commit_size=2; mount",
     "read; sync", AND_COLD},
    {"calls_of_a_checkpoint_beside_parked_files", BOTH_KINDS, COMMAND_FAULTS, 11,
     SOME_PARKED "; checkpoint; chmod y 0600", "checkpoint", "?mend; " AND_COLD},
    {"calls_of_commits_under_a_reading_follower", BOTH_KINDS, COMMAND_FAULTS, 23, "mount",
     "read-hot rename 700 0", "sync"},
    {"calls_of_a_new_mount", BOTH_KINDS, "fail lose restart forget", 3, SOME_FILES, "remount store",
     "write x 4 30; " AND_COLD},
    {"calls_of_an_evacuation", BOTH_KINDS, "fail lose restart", 5,
     "options refresh=1,cache_size=4M; mount; outage 9000; write a 1 2000000; open 1 a kept; "
     "delete a",
     "mend; write b 2 200000", "read; ?close 1; " AND_COLD},
    {0}};

#define ON(store) "start 1 " store " refresh=1 plain; mount; "
#define SMALL_CACHE(store) "start 1 " store " refresh=1,cache_size=4M plain; mount; "
#define ON_FULL_DISK(store, options) "start 1 " store " refresh=1" options " full-disks; mount; "

#define REPLACED(fill) "write a " #fill " 300000; pause 1500; "
#define HURRIED_ON(store) "start 1 " store " lease=1 hurried; "
#define ON_BOTH(name, steps)                                                                       \
    {name "_in_a_directory", HURRIED_ON("directory") steps},                                       \
    {                                                                                              \
        name "_in_a_bucket", HURRIED_ON("objects") steps                                           \
    }
#define PARKED_AND_WITHHELD                                                                        \
    "mount; write x 1 30; sync; refusal name; rename x locked over; sync; mend; refusal large; "   \
    "begin .; chmod @locked 0700; write @big 2 300000; commit no-wait; write z 3 30; sync; "
#define MOVED_ON_AND_WITHHELD(steps)                                                               \
    "mount; mkdir d; write x 1 30; sync; refusal name; " steps "; mend; refusal large; begin .; "  \
    "chmod @y 0700; write @big 2 300000; commit no-wait; sync; stop forget 0"
#define AND_RECOVERS "expect-free 50000; sync-in-room; remount store; audit"

#define QUEUED_ON(store) "start 1 " store " refresh=1,commit_size=4 hurried; mount; mkdir d; sync; "
#define SLOW_REWRITE                                                                               \
    "start 1 directory bwlimit=100K hurried; mount; write a 1 300000; sync; write a 2 300000; "    \
    "pause 5000; expect-all-published yes; "

#define RESULT_REFUSED(options, step)                                                              \
    "start 1 directory lease=1" options                                                            \
    " hurried; mount; mkdir locked; mkdir old; mkdir locked/index; "                               \
    "write locked/c 1 30; write x 2 30; sync; refusal name; " step "; expect-stored x; "           \
    "pause 9000; sync; expect-stored x; mend; sync"

#define NEXT_PUT_IS_LATE(store)                                                                    \
    HURRIED_ON(store) "mount; mkdir a; sync; hold-late-puts; fault late 1; "
#define PATCHED_ON(store)                                                                          \
    HURRIED_ON(store) "mount; write a 1 18000000; remount store; append a 2 30; sync; "

#define LATE_ON(store, change)                                                                     \
    "start 1 " store " lease=1,refresh=1 hurried; mount; mkdir d; write x 1 30; sync; "            \
    "hold-late-puts; late-change 1; " change "; sync; "
#define LATE_PUT(store) LATE_ON(store, "write d/a 2 30")
#define LATE_DELETION LATE_ON("objects", "delete x")
#define WITH_X "start 1 objects lease=1,refresh=1 hurried; mount; mkdir d; write x 1 30; sync; "
#define X_IS_NOT_IN_DOUBT                                                                          \
    "sync; write x 3 30; sync; gc plain; expect-hidden stage 0; delete-meanwhile x; " AND_COLD

const struct script found_faults[] = {
    {"a_linked_marker_under_an_escaped_name_has_the_turn_of_its_write",
     "start 1 objects+bends-paths marker=m plain; mount; mkdir a.; write f 1 30; link f a./m; "
     "sync; "
     "append f 2 700; write m 3 30; link f g; sync"},
    {"a_refused_rescue_hides_no_turn_of_its_file",
     "start 1 objects commit_size=8,marker=m plain; mount; mkdir index; mkdir index/c; write "
     "index/c/_SUCCESS 1 700; link index/c/_SUCCESS index/b; snapshot S1; refusal staging; "
     "write-killed index/c/_SUCCESS 351 700; restore 1 index/b index/c/m wait; remount store"},
    {"each_marker_of_a_parked_file_keeps_its_own_turn",
     "start 1 directory lease=1 plain; mount; mkdir index; write index/b 1 30; sync; "
     "fill-store 0; write index/b 2 30; link index/b _SUCCESS; pause 3000; end-pressure"},
    {"a_marker_keeps_its_turn_between_two_names_of_a_parked_file",
     "start 1 objects lease=1 plain; mount; mkdir index; sync; fill-store 0; write index/c 1 "
     "30; write index/a 2 30; link index/c index/b; pause 3000; end-pressure"},
    {"a_renamed_directory_hides_no_later_turn_under_an_escaped_name",
     "start 1 objects+bends-paths lease=1 hurried; mount; mkdir a; mkdir a/a.; mkdir "
     "a/a./index; write f 1 30; sync; rename a b new; write b/a./index/a 2 30; rename f "
     "b/a./_SUCCESS new; sync"},
    {"each_marker_of_a_file_has_its_own_turn_under_an_escaped_name",
     "start 1 objects+bends-paths lease=1 hurried; mount; mkdir a.; mkdir a./index; sync; "
     "write a./index/c 1 30; write a./index/a 2 30; link a./index/c a./index/b; sync"},
    {"a_flag_that_is_made_again_goes_first_under_an_escaped_name",
     "start 1 objects+bends-paths lease=1 hurried; mount; mkdir a.; write a./f 1 30; "
     "write a./_SUCCESS 2 30; sync; delete a./_SUCCESS; write a./f 3 30; "
     "write a./_SUCCESS 4 30; sync"},
    {"a_directory_that_moves_to_an_escaped_path_gives_its_markers_its_turn",
     "start 1 objects+bends-paths lease=1 hurried; mount; mkdir index; write index/a 2 30; "
     "mkdir a.; sync; write a./InRelease 3 30; rename index a./index new; sync"},
    ON_BOTH("a_removed_flag_goes_before_a_directory_moves_into_its_scope",
            "mount; mkdir a; mkdir b; write a/_SUCCESS 1 30; write b/f 2 30; sync; "
            "delete a/_SUCCESS; rename b a/b new; sync"),
    {"a_parked_directory_with_an_escaped_name_hides_no_later_turn",
     "start 416 objects+clear-text+joins-blindly+no-hashes+blocks+bends-paths "
     "refresh=1,cache_size=4M,connections=1,on_kill=revert,marker=m,links=record "
     "reads-all,stubborn; mount; mkdir a; mkdir a/index; write a/index/a 44 5000; mkdir "
     "a/index/d; mkdir a.; use-archived 3 forget; promote-local tree 751 1 job/d/a. "
     "replace; drop-in found-29 0 1; promote job/d locked replace; rename a locked/a./a\\b "
     "new; rename locked/a./a\\b a. exchange; pipeline swap name nothing; archive .; restore"
     " 2 a. in-place no-wait; pause 6000; rename a./index/d found-29 exchange; gc plain"},
    {"a_marker_that_an_exchange_makes_has_its_turn_under_an_escaped_name",
     "start 1 objects+bends-paths lease=1 hurried; mount; mkdir a.; mkdir a./index; "
     "write a./index/d 1 30; write f 2 30; sync; write a./index/a 3 30; "
     "rename a./index/d f exchange; sync"},
    ON_BOTH("a_kill_after_a_restore_in_the_queue_keeps_its_content",
            "options lease=1,commit_size=2; mount; write a 1 30; sync; refusal records; "
            "write-killed a 2 30; pause 300; restore-event in-place no-wait; pause 300; "
            "write-killed a 3 30; pause 300; mend; sync; remount store; restore-event b wait"),
    {"a_late_put_brings_no_file_back",
     LATE_PUT("objects") "rename d e over; sync; land; pause 1500; read; sync; expect-hidden stage "
                         "1; " AND_COLD},
    {"a_spare_outlasts_its_hour_on_a_full_store",
     LATE_DELETION "write x 3 30; sync; land; fill-store -100000000; pause 3700000; expect-hidden "
                   "stage 1; mend; pause 60000; expect-hidden stage 1"},
    {"a_spare_outlasts_its_hour_while_its_name_cannot_be_looked_at",
     LATE_ON("objects", "write odd#name 2 30") "write odd#name 3 30; sync; refusal key; "
                                               "pause 3700000; expect-hidden stage 1; mend; pause "
                                               "60000; expect-hidden stage 0"},
    {"a_late_put_replaces_no_newer_content",
     LATE_PUT(GARAGE) "write d/a 3 30; sync; land; " AND_COLD},
    {"a_late_deletion_takes_no_newer_file", LATE_DELETION "write x 3 30; sync; land; " AND_COLD},
    {"a_late_deletion_is_undone_after_a_power_cut",
     "start 1 objects lease=1 hurried,worst-power-cuts; mount; write x 1 30; sync; hold-late-puts; "
     "late-change 1; delete x; sync; write x 3 30; sync; land; stop power-cut 0; " AND_COLD},
    {"a_late_put_replaces_no_outside_write",
     LATE_PUT(GARAGE) "write-outside d/a 1 30; land; " AND_COLD},
    {"a_late_deletion_takes_no_outside_write",
     LATE_DELETION "write-outside x 1 30; land; " AND_COLD},
    {"a_late_put_of_a_killed_writer_is_undone",
     "start 1 " GARAGE " lease=1 hurried; mount; hold-late-puts; late-change 1; write x 1 30; "
     "pause 500; stop restart 0; sync; write x 2 30; sync; land; " AND_COLD},
    {"a_late_put_of_a_predecessor_is_undone",
     "start 1 " GARAGE " lease=1 hurried; mount; hold-late-puts; late-change 1; write x 1 30; "
     "pause 500; stop forget 0; sync; write x 2 30; sync; land; " AND_COLD},
    {"a_late_put_explains_no_outside_file_with_its_bytes",
     LATE_PUT(GARAGE) "delete d/a; sync; write-same-outside d/a 2 30; land; " AND_COLD},
    {"a_late_deletion_explains_nothing_after_another_writer",
     LATE_DELETION "write x 3 30; sync; lend-to-delete x; pause 8000; " AND_COLD},
    {"a_request_that_was_never_sent_raises_no_doubt",
     WITH_X "delete x; halt-at x; mend; " X_IS_NOT_IN_DOUBT},
    {"a_killed_writer_raises_no_doubt_about_a_later_wave",
     WITH_X "outage 900; write y 2 30; delete x; halt-at y; stop restart 0; " X_IS_NOT_IN_DOUBT},
    {"a_killed_writer_raises_no_doubt_about_an_old_commit",
     WITH_X "delete x; halt-at x; pause 3700000; stop restart 0; " X_IS_NOT_IN_DOUBT},
    {"a_late_deletion_explains_nothing_a_day_later", LATE_DELETION
     "write x 3 30; sync; delete-a-day-later x; gc plain; expect-hidden stage 1; sync"},
    {"what_has_landed_is_not_deleted_without_a_copy",
     LATE_PUT(GARAGE) "delete d/a; sync; refuse-next copy; land; pause 20000; sync; gc plain; "
                      "expect-hidden stage 1"},
    {"a_doubt_ends_although_its_spare_keeps_failing",
     LATE_PUT(GARAGE) "delete d/a; sync; refusal puts; write-an-hour-before d/a 3 40; mend; sync"},
    {"a_spare_goes_when_its_time_is_over",
     LATE_PUT(GARAGE) "write d/a 3 30; sync; gc plain; expect-hidden stage 1; pause 3700000; "
                      "expect-hidden stage 0"},
    {"a_late_record_replaces_none_after_a_restart",
     NEXT_PUT_IS_LATE("directory") "mkdir b; sync; stop restart 0; mkdir c; sync; ?land; audit; "
                                   "gc plain; expect-hidden stage 0"},
    {"a_late_checkpoint_replaces_none_after_a_restart",
     NEXT_PUT_IS_LATE(
         "directory") "gc checkpoint; stop restart 0; mkdir b; gc history; ?land; " AND_COLD},
    {"a_pack_that_is_sent_again_gets_a_new_name",
     NEXT_PUT_IS_LATE("objects") "write b 1 30; write c 2 30; sync; ?land; " AND_COLD},
    {"an_unread_marker_is_kept_by_a_commit_that_was_interrupted",
     "start 1 directory lease=1,keep=1d hurried; drop-in InRelease 1 70000; mount; sync; "
     "refusal records; write InRelease 2 30; pause 2000; stop restart 0; end-pressure; "
     "expect-hidden attic 1; audit"},
    {"a_file_that_cannot_be_kept_yet_stays_behind_a_marker_that_was_deleted_first",
     HURRIED_ON("objects") "options lease=1,keep=1d; mount; prepare-program prune; archive t/old; "
                           "program prune a; sync; end-pressure"},
    {"a_part_that_the_store_will_not_copy_is_sent",
     PATCHED_ON(GOOGLE) "expect-sent 36000000 36100000"},
    {"an_upload_whose_blocks_an_outside_writer_discards_begins_again",
     HURRIED_ON(AZURE) "mount; write a 1 30; sync; write a 2 300000; refusal records; pause 2000; "
                       "write-over-parts a 2 30"},
    {"an_input_is_archived_only_after_a_result_that_replaces_a_file",
     RESULT_REFUSED("", "inbox x locked old works")},
    {"an_input_is_archived_only_after_a_result_that_is_a_marker",
     RESULT_REFUSED("", "inbox x locked/index old works")},
    {"an_input_goes_to_the_attic_only_after_its_result",
     RESULT_REFUSED(",keep=1d", "inbox-delete x locked works")},
    {"a_refused_read_back_makes_no_conflict_of_our_own_bytes",
     "start 2462 objects refresh=1,cache_size=6M,keep=1d,verify=readback "
     "plain,power-cuts,bad-luck; "
     "mount; mkdir c; mkdir a; promote-local tree 995 300000 c/locked replace; "
     "write c/locked/a 471 700; fault refuse 14; expire; "
     "promote-local file 943 70000 c/locked/a replace"},
    {"a_linked_marker_has_the_turn_of_its_write_and_not_of_a_later_link",
     "start 1 objects marker=m plain; mount; mkdir d; write d/m 1 0; sync; link d/m m; "
     "append d/m 2 700; link d/m _SUCCESS; sync"},
    ON_BOTH("a_deletion_keeps_waiting_for_an_index_that_is_written_again",
            "mount; write old 1 30; write InRelease 2 1; sync; refusal staging; write a 3 30; "
            "write InRelease 4 1; "
            "delete old; write InRelease 5 1; sync; mkdir d; sync; delete a; sync; expect-stored "
            "old; mend; sync"),
    ON_BOTH("a_parked_link_keeps_the_turn_at_which_it_became_a_marker",
            "mount; refusal staging; write a 1 30; write _SUCCESS 2 1; link a InRelease; sync; "
            "mend; sync"),
    {"a_marker_that_waits_aside_is_still_replaced_in_place",
     "start 16 objects lease=1,commit_size=2 plain; mount; pipeline release name nothing"},
    {"a_recorded_marker_stays_recorded_while_it_waits_for_a_shelf",
     "start 1 directory lease=1,commit_size=2 hurried; mount; prepare-program run; refusal name; "
     "program run locked; sync; write z 1 30; sync; stop forget 0"},
    ON_BOTH("a_flag_that_waits_for_a_later_file_holds_back_a_later_index",
            "mount; mkdir index; sync; refusal large; write _SUCCESS 1 1; write index/1 2 1; "
            "write a 3 300000; write z 4 1; expect-passing z _SUCCESS,index/1"),
    ON_BOTH("an_index_does_not_wait_for_a_later_file",
            "mount; mkdir index; sync; refusal name; write index/2 1 1; write locked 2 30; "
            "write index/1 3 1; expect-passing index/2 index/1"),
    ON_BOTH("a_deletion_waits_for_an_index_that_is_not_staged",
            "mount; write old 1 30; write InRelease 2 1; sync; refusal dropped; write a 3 300000; "
            "write InRelease 4 1; delete old; write z 5 1; pause 20000; expect-passing z "
            "old,InRelease; "
            "delete a; expect-way-out"),
    ON_BOTH("a_deletion_that_makes_room_waits_for_no_marker",
            "mount; write old 1 30; sync; refusal large; write a 3 300000; write InRelease 4 1; "
            "delete old; expect-passing old InRelease"),
    {"a_directory_brings_no_marker_ahead_of_the_files_beside_it",
     "start 1 directory lease=1 hurried; mount; mkdir d; write d/1 1 30; sync; write a 2 30; "
     "rename d index over; sync; mkdir e; write e/InRelease 3 1; sync; rename e f over; sync"},
    ON_BOTH("a_successor_deletes_nothing_for_a_marker_that_is_lost",
            "mount; pipeline log staging forget; audit"),
    {"a_directory_whose_files_become_markers_moves_after_an_interruption",
     "start 1 objects lease=1,commit_size=2 hurried; mount; mkdir d; write-many d 4; sync; "
     "rename d index over; halt-at index/2; pause 3000; stop forget 0; audit"},
    {"a_file_that_is_kept_is_replaced_after_an_earlier_flag",
     "start 1 directory keep=1d hurried; mount; write b 1 30; sync; write _SUCCESS 2 1; write b 3 "
     "30; sync"},
    ON_BOTH("a_restart_without_the_option_keeps_the_order_of_its_backlog",
            "options lease=1,marker=m; mount; mkdir d; write d/old 1 30; write d/m 2 1; sync; "
            "outage 9000; "
            "write d/a 3 30; write d/b 4 300000; write d/m 5 1; delete d/old; options lease=1; "
            "stop restart 0; mend; sync"),
    ON_BOTH("a_successor_without_the_option_keeps_a_marker_behind_a_parked_file",
            "options lease=1,marker=m; mount; mkdir d; write d/old 1 30; write d/locked 2 30; "
            "write d/m 3 1; sync; "
            "refusal name; write d/locked 4 30; write d/m 5 1; delete d/old; sync; options "
            "lease=1; stop forget 0; sync"),
    {"a_large_move_keeps_the_order_of_more_markers_than_fill_a_commit",
     "start 1 objects lease=1,commit_size=2 hurried; mount; mkdir d; mkdir d/index; write d/a 1 "
     "30; "
     "write d/index/9 2 30; write d/index/1 3 30; write d/index/7 4 30; write d/index/3 5 30; "
     "sync; "
     "rename d e over; sync"},
    ON_BOTH("an_upload_goes_on_after_a_kill",
            SLOW_UPLOAD(1) "pause 17500; stop restart 0; " SENT_ONCE),
    ON_BOTH("later_changes_do_not_restart_an_upload", CUT_OFF(1) "write c 3 30; mend; " SENT_ONCE),
    {"an_upload_to_staging_goes_on",
     HURRIED_ON("objects") "options lease=1,bwlimit=1M,connections=1; mount; outage 900; write b 2 "
                           "30; write a 1 19000000; pause 19000; stop restart 0; " SENT_ONCE},
    ON_BOTH(
        "deleting_stops_an_upload_in_a_queued_cut",
        "options lease=1,bwlimit=1M,commit_size=1; mount; write a 1 19000000; pause 2000; write b "
        "2 30; delete a; write c 3 30; sync; expect-sent 0 4000000; pause 1000; expect-room 0"),
    ON_BOTH("deleting_stops_an_upload_under_keep",
            "options lease=1,bwlimit=1M,keep=1d; mount; write a 1 9000000; pause 2000; delete a; "
            "sync; expect-sent 0 4000000"),
    {"a_file_that_is_replaced_all_the_time_starves_nothing",
     HURRIED_ON("directory") "options lease=1,bwlimit=100K; mount; write b 1 30; " REPLACED(2)
         REPLACED(3) REPLACED(4) REPLACED(5) REPLACED(6) REPLACED(7) REPLACED(8)
             REPLACED(9) "expect-published a; expect-published b"},
    {"a_stream_stops_while_another_commit_runs",
     HURRIED_ON("directory") "options lease=1,bwlimit=1M; mount; write a 1 7000000; pause 1000; "
                             "write b 2 9000000; pause 500; delete b; sync; expect-sent 7000000 "
                             "9500000; pause 1000; expect-room 0"},
    {"a_stream_goes_on_after_a_kill",
     HURRIED_ON("directory") SLOW_UPLOAD(2) "pause 9000; stop restart 0; " SENT_ONCE},
    {"a_refused_login_is_tried_minutes_apart_and_parks_nothing",
     HURRIED_ON("directory") SOME_FILES "; new-password; write x 4 30; rename d e over; "
                                        "pause 1500000; tried-logins 6; end-pressure; " AND_COLD},
    {"a_file_that_outgrows_the_cache_goes_on_after_outages",
     HURRIED_ON("directory") "options lease=1,bwlimit=1M,cache_size=12M; mount; open 1 a kept; "
                             "pwrite 1 0 1 9000000; pause 6000; "
                             "outage 3000; pwrite 1 9000000 2 14000000; close 1; pause 1500; mend; "
                             "outage 3000; pause 9000; mend; sync; "
                             "expect-sent 23000000 23500000; expect-room 0; read"},
    {"a_small_upload_that_begins_again_gets_a_new_name",
     ON("directory") "refusal dropped; write a 1 300000; pause 2000; mend; sync; read"},
    {"a_large_upload_that_begins_again_gets_a_new_name",
     HURRIED_ON("directory") "options lease=1,connections=1; mount; write a 1 9000000; "
                             "refusal dropped; pause 2000; mend; sync; expect-room 0; read"},
    ON_BOTH("an_upload_that_the_store_has_spoiled_begins_again",
            CUT_OFF(1) "spoil-uploads changed; mend; sync; expect-sent 35000000 42000000; "
                       "expect-room 100000; read"),
    ON_BOTH("an_upload_that_is_deleted_in_an_outage_is_cleared_away",
            CUT_OFF(1) "delete a; mend; sync; expect-room 0"),
    ON_BOTH("an_upload_stops_when_its_file_is_overwritten",
            "options lease=1,bwlimit=1M; mount; write a 1 9000000; pause 2000; overwrite a 0 2 "
            "9000000; sync; "
            "expect-sent 9000000 13000000; expect-room 0; read"),
    ON_BOTH(
        "a_rewritten_file_takes_bounded_room", REWRITTEN
        "rewrite 1 5; expect-room 16000000; read; close 1; sync; pause 6000; expect-room 0; read"),
    ON_BOTH("a_full_store_gives_up_a_deleted_snapshot", HELD_BY_SNAPSHOT
            "; fill-store 0; chmod x 0600; expect-free 0; drop-snapshot S1; " AND_RECOVERS),
    ON_BOTH("a_snapshot_that_went_before_its_record_is_offered_to_nobody",
            HELD_BY_SNAPSHOT "; fill-store -100000; look-at-snapshot S1 whole; drop-snapshot S1; "
                             "expect-hidden attic 0; look-at-snapshot S1 gone; stop forget 0; "
                             "audit; gc plain; expect-hidden snapshot 0"),
    ON_BOTH("a_successor_publishes_what_was_parked_at_a_checkpoint",
            SOME_PARKED "; checkpoint; expect-hidden checkpoint 1; stop forget 0; audit"),
    ON_BOTH("deleting_what_was_only_staged_frees_a_full_store",
            "mount; sync; fill-store 60300; write a 1 30000; write b 2 30000; sync; delete a; "
            "delete b; " AND_RECOVERS),
    ON_BOTH("deleting_a_large_staged_file_frees_a_full_store",
            "mount; sync; fill-store 300200; write a 1 300000; sync; delete a; " AND_RECOVERS),
    ON_BOTH(
        "a_checkpoint_has_nothing_of_a_waiting_transaction", SOME_FILES
        "; refusal large; begin .; delete @x; write @y 4 300000; rename @d e over; commit no-wait; "
        "write z 5 30; checkpoint; checkpoint; expect-hidden checkpoint 1; mend; " AND_COLD),
    ON_BOTH("a_takeover_that_waits_for_room_replaces_no_later_writer",
            SOME_FILES "; mount-full store; write z 4 30; stop replace 0"),
    ON_BOTH("a_new_machine_frees_a_full_store",
            SOME_FILES "; mount-full store; read; delete y; " AND_RECOVERS),
    ON_BOTH("a_deletion_frees_a_store_that_staging_has_filled",
            SOME_FILES "; fill-store 300200; write z 4 300000; sync; delete y; " AND_RECOVERS),
    ON_BOTH("expired_content_leaves_a_full_store",
            "options keep=1h; " SOME_FILES
            "; delete y; sync; fill-store 0; chmod x 0600; expect-free 0; stop restart 0; "
            "mend; sync; pause 3600000; fill-store 0; chmod x 0644; " AND_RECOVERS),
    ON_BOTH("kept_content_leaves_a_full_store_only_when_asked",
            "options keep=1d; " SOME_FILES
            "; fill-store 0; delete y; expect-free 0; expire; " AND_RECOVERS),
    ON_BOTH(
        "a_transaction_is_split_only_when_asked", SOME_FILES
        "; fill-store 0; apply remove:y,remove:x no-wait; expect-free 0; expire; " AND_RECOVERS),
    ON_BOTH(
        "a_batch_fails_and_waits_aside_with_its_transaction", SOME_FILES
        "; begin d; write @b 4 30; commit-with rename:x:z,absent:y wait; refusal large; begin d; "
        "write @b 4 300000; commit-with remove:x no-wait; write z 5 30; expect-passing z x"),
    ON_BOTH("a_transaction_with_a_key_is_committed_once", SOME_FILES
            "; begin d; write @b 4 30; commit-with-key copy:x:z one; delete z; remount store; "
            "begin d; write @c 5 30; commit-again copy:x:z one same; "
            "commit-again copy:y:z one refused; commit-with-key copy:x:z two; audit"),
    {"a_restore_takes_nothing_that_the_running_commit_deletes",
     "start 8002745 objects+clear-text+clock-behind+only-put-if "
     "refresh=1,cache_size=4M,verify=readback plain,bad-luck; mount; mkdir b; mkdir _SUCCESS; "
     "write _SUCCESS/c 0 70000; write _SUCCESS/b 625 2500000; race-directory b in-place 769 70000 "
     "47; outage 300; begin .; write-fsync _SUCCESS/c 302 30; apply mkdir:_SUCCESS wait; note "
     "@_SUCCESS y; utime @_SUCCESS/c 1500000000123456789; rename @_SUCCESS/b b/late over; "
     "default-acl @b 0175775; utime @b/late 1500000000123456789; chmod @b 0755; mkdir "
     "@_SUCCESS/locked; rename b/late b/B new; remount store; restore 2 _SUCCESS in-place no-wait; "
     "audit"},
    ON_BOTH("a_restore_takes_nothing_that_a_waiting_record_deletes",
            SOME_FILES "; remount store; sync; fill-store 0; apply remove:y wait; "
                       "restore 1 y in-place no-wait; audit"),
    {"a_restore_takes_nothing_that_is_leaving_the_attic",
     HURRIED_ON("objects") "mount; write c 1 70000; sync; begin .; write c 2 30; sync; "
                           "remount store; pause 0; restore 2 c in-place no-wait; audit"},
    {"a_backlog_becomes_small_commits_also_after_a_restart",
     QUEUED_ON("objects") "outage 900000; write-many d 12; stop restart 0; outage 900000; "
                          "mkdir e; write-many e 12; write-many d 6; end-pressure; "
                          "expect-records-within 5; remount store"},
    ON_BOTH("a_queue_is_published_where_links_are_only_recorded",
            "options links=record,commit_size=1; mount; write a 1 30; link a b; link a c; "
            "pause 3000; delete c; delete b; sync; remount store"),
    {"directories_that_move_file_by_file_fill_a_commit",
     QUEUED_ON("objects") "mkdir e; write-many d 5; write-many e 5; sync; outage 900000; "
                          "rename d f over; rename e g over; end-pressure; "
                          "expect-records-within 12"},
    {"replaced_content_in_the_queue_gives_way_to_a_writer",
     "start 1 objects cache_size=4M,commit_size=1 hurried; mount; mkdir d; outage 900000; "
     "write a 1 1200000; write-many d 3; delete a; write-many d 3; write b 2 1200000; "
     "end-pressure"},
    {"a_large_directory_moves_in_small_commits",
     MANY_IN_BUCKET "write d/s/_SUCCESS 1 1; write x 2 30; rename d e over; write e/_SUCCESS 1 1; "
                    "sync; expect-records-within 12; remount store; audit"},
    {"a_large_move_goes_on_in_small_commits_after_a_restart",
     MANY_IN_BUCKET "fault restart 40; rename d e over; sync; expect-records-within 12; audit"},
    {"a_successor_finishes_a_large_move_in_small_commits",
     MANY_IN_BUCKET "fault forget 40; rename d e over; sync; expect-records-within 12; audit"},
    {"a_deletion_in_a_found_directory_leaves_its_move_in_small_commits",
     "start 1 objects lease=1,refresh=1,commit_size=4 hurried; drop-in d/a 1 16; mount; read; "
     "write-many d 20; sync; halt-move d e 1; delete e/12; delete e/15; delete e/19; end-pressure; "
     "expect-records-within 12"},
    {"a_large_move_can_be_taken_back",
     MANY_IN_BUCKET "fault forget 150; rename d e over; sync; rename e d over; sync; audit"},
    {"a_large_directory_survives_a_rename_to_its_twin",
     QUEUED_ON("objects+folds-case") "write-many d 8; sync; rename d D over; sync; audit"},
    {"sync_waits_for_a_large_move_that_is_cut_meanwhile",
     "start 1 objects commit_size=10 hurried; mount; mkdir d; mkdir e; mkdir p; write-many d 10; "
     "write-many e 6; sync; refusal records; rename d x over; rename e y over; "
     "options commit_size=3; stop restart 0; chmod-during-sync p"},
    {"a_signal_ends_the_listings_before_a_rename",
     "start 1 objects refresh=60 hurried; interrupt-rename"},
    {"copies_stay_when_the_old_name_of_a_large_move_is_deleted_outside",
     MANY_IN_BUCKET "remount store; halt-move d e 9; delete-spare d; remount store; audit"},
    {"sources_stay_when_the_first_copies_of_a_large_move_are_deleted_outside",
     MANY_IN_BUCKET "remount store; halt-move d e 3; delete-spare e; remount store; audit"},
    {"a_successor_copies_again_what_was_deleted_of_a_large_move",
     MANY_IN_BUCKET "halt-move d e 5; delete-copies e; stop forget 0; end-pressure; audit"},
    {"a_large_move_copies_again_what_was_deleted_during_an_outage",
     MANY_IN_BUCKET "halt-move d e 5; delete-copies e; pause 9000; end-pressure; audit"},
    {"a_successor_moves_no_marker_before_the_copies_are_back",
     MARKED_IN_BUCKET "halt-move d e 5; delete-copies e; stop forget 0; end-pressure; audit"},
    {"a_marker_whose_record_was_ready_waits_until_the_copies_are_back",
     MARKED_IN_BUCKET "halt-move d e 8; delete-copies e/s; pause 9000; end-pressure; audit"},
    {"a_marker_waits_for_copies_that_a_listing_has_missed",
     MARKED_IN_BUCKET "remount store; halt-move d e 8; delete-copies e; pause 2000; read; "
                      "end-pressure; audit"},
    {"sources_whose_deletion_was_ready_stay_when_a_listing_has_missed_their_copies",
     MANY_IN_BUCKET "remount store; halt-move d e 8; delete-spare e; remount store; audit"},
    {"sources_stay_when_their_copies_are_gone_and_their_directory_is_made_again",
     HURRIED_ON("objects") MERGED_MOVE(REUSE) "; delete-copies e; end-pressure; audit"},
    {"a_marker_above_a_moved_directory_waits_until_the_copies_are_back",
     HURRIED_ON("objects")
         MERGED_MOVE("write _SUCCESS 7 1") "; delete-copies e; end-pressure; audit"},
    {"a_source_and_its_first_copy_do_not_pass_for_each_others_copy",
     HALF_MOVED("", "", "e", "rename e f over", "halt-at d; delete-duplicates d f; " RESUMED)},
    {"a_source_stays_when_the_first_copy_is_gone_from_which_a_second_move_copies",
     HALF_MOVED("", "", "b", "rename b f over; " REUSE,
                "halt-at f; delete-duplicates d b; stop forget 0; audit")},
    {"a_source_stays_when_its_copy_and_the_gathered_one_are_gone", SMALL_MOVE_HALTED
     "delete p/x; rename e f over; mkdir e; write e/0 7 30; delete-copies p; " LISTED
     "halt-at e; delete-duplicates e f; pause 9000; " TAKEN_OVER},
    {"sources_stay_when_their_directory_is_renamed_back_and_the_copies_are_gone",
     SMALL_MOVE_HALTED "rename e d over; delete-duplicates d e; " LISTED TAKEN_OVER},
    {"a_file_that_has_left_a_half_moved_directory_keeps_its_source",
     HALF_MOVED("", "", "e", "mkdir n; rename e/1 n/1 over",
                "halt-at d; delete-duplicates d n; " RESUMED)},
    {"a_marker_above_waits_for_the_copies_of_a_second_move",
     HALF_MOVED("", "", "e", "rename e f over; write _SUCCESS 7 1",
                "halt-at _SUCCESS; delete-duplicates d f; " RESUMED)},
    {"a_marker_above_only_the_copies_waits_for_them", MARKER_ABOVE_ONLY_THE_COPIES RESUMED},
    {"a_marker_above_only_the_copies_waits_when_a_listing_has_missed_them",
     MARKER_ABOVE_ONLY_THE_COPIES LISTED RESUMED},
    {"the_copy_of_each_link_is_checked_when_the_old_directory_is_made_again",
     HALF_MOVED("", NAMESAKES, "e", REUSE_ALL, "halt-at d; delete-duplicates d/t e/t; " RESUMED)},
    {"a_link_keeps_its_name_when_a_listing_misses_its_copy",
     HALF_MOVED("", LINKS, "e", REUSE_ALL "; write _SUCCESS 7 1",
                "halt-at _SUCCESS; delete-duplicates d/u e/u; " LISTED RESUMED)},
    {"a_recorded_link_keeps_its_name_when_a_listing_misses_its_copy",
     HALF_MOVED(",links=record", LINKS, "e", REUSE_ALL,
                "halt-at d; delete-duplicates d e; " LISTED RESUMED)},
    {"the_copy_of_each_link_is_checked_after_its_sources_were_parked",
     LINK_PARKED "delete-duplicates d/u e/u; " RESUMED},
    {"a_link_whose_source_is_parked_keeps_its_name",
     LINK_PARKED "delete-duplicates d/u e/u; " LISTED RESUMED},
    {"a_marker_above_waits_for_a_link_whose_copy_a_listing_has_missed", THREE_BACKUPS
     "rename c e over; write _SUCCESS 7 1; halt-at _SUCCESS; delete-duplicates c e; " LISTED
         RESUMED},
    {"old_content_needs_no_copy",
     THREE_BACKUPS "write b/y 3 30; halt-at b; " RESUMED "; expect-none-held-back"},
    {"a_file_that_replaces_its_clone_needs_no_copy",
     ON("objects") "write a 1 700; sync; apply copy:a:b wait; sync; refusal records; rename a b "
                   "over; pause 1000; " RESUMED "; expect-none-held-back"},
    {"recorded_links_need_only_one_copy",
     HALF_MOVED(",links=record", LINKS, "e", REUSE_ALL,
                "halt-at d; " RESUMED "; expect-none-held-back")},
    {"a_later_link_holds_back_no_deletion",
     QUEUED_ON(
         "objects") "write a 1 30; link a b; sync; refusal name; write locked 2 30; sync; delete "
                    "a; write-many d 6; link b c; pause 3000; end-pressure; expect-none-held-back"},
    {"a_link_that_waits_in_a_pack_holds_back_no_deletion",
     ON("objects") "refusal name; write a 1 30; write b 2 30; link a locked; sync; stop restart 0; "
                   "delete a; mend; sync; expect-none-held-back"},
    {"a_link_is_deleted_outside_during_a_commit",
     THREE_BACKUPS "write q 3 30; halt-at q; delete-meanwhile b/x; " RESUMED},
    {"a_link_is_deleted_outside_while_another_is_deleted_here", THREE_BACKUPS
     "write q 3 30; delete a/x; halt-at .stagefs/stage; delete-meanwhile b/x; " RESUMED},
    {"a_marker_follows_a_directory_that_is_renamed_back_after_its_copies_have_gone",
     "start 1 objects lease=1,refresh=1,commit_size=4 hurried; mount; mkdir d; mkdir d/s; "
     "write-many d/s 2; write-many d 4; write d/_SUCCESS 4 1; sync; halt-move d e 2; "
     "rename e d over; delete-copies e; " LISTED "end-pressure; audit"},
    {"a_new_file_follows_a_directory_that_a_listing_has_missed_during_its_commit",
     "start 1 objects lease=1,refresh=1 hurried; mount; mkdir d; write d/a 1 30; sync; "
     "refusal records; write d/b 2 30; delete d/a; pause 2000; rename d e over; "
     "delete-copies d; " LISTED "end-pressure; audit"},
    {"a_new_directory_follows_one_that_a_listing_has_missed_during_its_commit",
     "start 1 objects lease=1,refresh=1 hurried; mount; mkdir d; write d/a 1 30; sync; "
     "refusal records; mkdir d/s; write d/s/b 2 30; delete d/a; pause 2000; rename d e over; "
     "delete-copies d; " LISTED "end-pressure; audit"},
    {"a_new_link_follows_a_directory_that_a_listing_has_missed_during_its_commit",
     "start 1 objects lease=1,refresh=1 hurried; mount; mkdir d; write d/a 1 30; write x 2 30; "
     "sync; refusal records; link x d/b; delete d/a; pause 2000; rename d e over; "
     "delete-copies d; " LISTED "end-pressure; audit"},
    {"a_new_file_does_not_stay_in_a_prefix_that_was_found_during_its_commit",
     FOUND_AGAIN("write d/b 2 30")},
    {"a_new_directory_does_not_stay_in_one_that_was_found_during_its_commit",
     FOUND_AGAIN("mkdir d/s; write d/s/b 2 30")},
    {"a_new_file_does_not_stay_behind_when_a_queued_cut_moves_the_prefix_that_was_found",
     "start 5 objects lease=1,refresh=1,commit_size=4 hurried; mount; mkdir d; write d/z 1 30; "
     "sync; refusal records; delete d/z; write d/_SUCCESS 2 30; pause 2000; rename d q over; "
     "delete-copies d; " LISTED "write-meanwhile d/w 3 30; rename d q/e over; end-pressure; audit"},
    {"a_new_mount_can_read_what_was_moved_into_a_directory_that_a_listing_has_missed",
     REMOVED_MEANWHILE("rename g d/g over", "rename d e over")},
    {"a_directory_that_a_listing_has_missed_does_not_become_a_conflict_copy",
     REMOVED_MEANWHILE("write d/b 3 30", "rename d e over; rename g d over")},
    {"a_lost_file_with_two_names_does_not_stand_in_the_way_of_restoring",
     "start 1 objects refresh=1,keep=1d plain; mount; drop-in found-1 1 0; "
     "race link found-1 b 2 30 delete 0; restore 1 . in-place no-wait"},
    {"a_name_given_before_the_store_is_known_to_fold_is_spelled_again",
     "start 1 directory+folds-case refresh=1 plain; mount; mkdir B; mkdir C; write B/b 1 30; "
     "write C/c 2 30; write C/X 3 30; write B/x 4 30; mount-full store; link B/b b; "
     "rename C/c c over; rename B/x C/x over; end-pressure; audit"},
    {"a_refusal_leaves_the_rest_of_a_large_move_to_one_commit",
     MANY_IN_BUCKET "write d/s/locked 1 30; write d/_SUCCESS 2 1; sync; refusal name; "
                    "rename d e over; expect-passing e/1,e/s/9 e/s/locked,e/_SUCCESS; "
                    "end-pressure; audit"},
    {"many_parked_files_leave_commits_small",
     QUEUED_ON("directory") "write x 1 30; sync; refusal staging; write-many d 24; sync; "
                            "link x d/_SUCCESS; sync; mkdir e; pause 100000; end-pressure; "
                            "expect-records-within 12; remount store"},
    ON_BOTH("a_successor_finishes_a_parked_rename_that_a_transaction_has_withheld",
            PARKED_AND_WITHHELD "stop forget 0; audit"),
    ON_BOTH("a_checkpoint_keeps_a_parked_rename_that_a_transaction_has_withheld",
            PARKED_AND_WITHHELD "checkpoint; stop forget 0; audit"),
    ON_BOTH(
        "a_withheld_file_keeps_the_name_that_the_store_had_refused",
        MOVED_ON_AND_WITHHELD("rename x d/locked over; sync; rename d/locked y over; delete d")),
    ON_BOTH("a_withheld_file_keeps_the_directory_that_the_store_had_refused",
            MOVED_ON_AND_WITHHELD("mkdir locked; rename x locked/x over; sync; "
                                  "rename locked/x y over; delete locked")),
    ON_BOTH("an_exchange_waits_for_its_second_file",
            "mount; write a 1 30; write old 2 30; write same 3 30; sync; refusal large; "
            "write x 4 300000; apply exchange:a:x,remove:old no-wait; expect-passing same a,x,old"),
    {"an_exchange_is_not_done_while_its_second_file_is_parked",
     HURRIED_ON("objects") "mount; write a 1 30; write x 2 30; sync; refusal name; link x locked; "
                           "apply exchange:a:x wait"},
    {"a_successor_keeps_what_was_synced_of_a_refused_file_that_replaces_another",
     "start 1 directory+no-modes lease=1 hurried; mount; write log 1 200000; write old 2 30; sync; "
     "refusal large; append log 3 200000; rename log old over; sync; stop forget 0; gc plain; "
     "expect-hidden attic 1"},
    {"a_batch_is_not_done_while_a_parked_file_lies_under_a_name_that_it_frees",
     HURRIED_ON("objects") "mount; write a 1 30; sync; refusal name; rename a locked over; "
                           "write a 2 30; apply rename:a:b wait"},
    ON_BOTH("a_marker_that_waits_does_not_arrive_with_its_earlier_content",
            "mount; mkdir d; write d/tmp 1 30; sync; refusal large; write d/a 2 300000; "
            "rename d/tmp d/_SUCCESS over; write d/_SUCCESS 3 30; sync; end-pressure"),
    ON_BOTH("a_marker_that_was_gathered_and_then_waits_keeps_its_content",
            "mount; mkdir d; write d/a 1 30; write d/_SUCCESS 2 30; sync; refusal name; "
            "mkdir e; rename d/a e/locked over; rename d/_SUCCESS e/_SUCCESS over; delete d; "
            "write d 3 30; sync; mend; refusal large; write e/b 4 300000; sync; stop forget 0"),
    ON_BOTH("a_snapshot_keeps_the_content_that_a_refused_link_shows",
            LINK_OVER_SNAPSHOT "stop forget 0; audit; remount store; audit"),
    ON_BOTH("a_snapshot_keeps_that_content_when_its_name_goes",
            LINK_OVER_SNAPSHOT "stop forget 0; delete old; sync; remount store; audit"),
    {"a_successor_closes_what_the_store_had_refused_to",
     REFUSED_CHMOD "expect-hidden unclosed 1; stop forget 0; expect-hidden unclosed 0"},
    {"a_refused_mode_outlasts_later_commits_and_a_checkpoint",
     REFUSED_CHMOD "write a 1 30; sync; checkpoint; stop replace 0"},
    {"a_refused_mode_is_not_owed_for_what_is_deleted",
     REFUSED_CHMOD "delete odd#name; end-pressure; expect-hidden unclosed 0"},
    {"a_successor_publishes_no_waiting_marker_that_is_a_link",
     HURRIED_ON("directory+no-modes") "mount; mkdir d; write d/_SUCCESS 1 30; link d/_SUCCESS x; "
                                      "sync; refusal large; "
                                      "write d/a 2 300000; write x 3 30; sync; stop forget 0"},
    ON_BOTH(
        "a_successor_publishes_no_waiting_marker_that_is_a_copy",
        "mount; mkdir d; write x 1 30; apply copy:x:y wait; refusal dropped; write d/a 2 300000; "
        "rename y d/_SUCCESS over; rename x z over; pause 20000; stop forget 0"),
    {"a_marker_waits_for_a_withheld_file_that_is_only_recorded_beside_it",
     RECORDED_LINKS "begin .; chmod @x 0600; write @big 4 300000; commit no-wait; "
                    "write x 5 30; write d/_SUCCESS 6 1; write z 7 30; "
                    "expect-passing z x,d/_SUCCESS; end-pressure"},
    {"a_marker_that_is_only_recorded_waits_for_a_withheld_file",
     RECORDED_LINKS "begin d; write @big 4 300000; write @small 5 30; commit no-wait; begin .; "
                    "link @token d/_SUCCESS; delete @old; commit no-wait; write z 7 30; "
                    "expect-passing z old; end-pressure"},
    {"a_transaction_waits_for_a_refused_file_that_is_only_recorded_beside_its_marker",
     RECORDED_LINKS "write x 4 300000; apply rename:token:d/_SUCCESS,remove:old no-wait; "
                    "write z 7 30; expect-passing z d/_SUCCESS,old; end-pressure"},
    {"a_transaction_whose_marker_is_only_recorded_waits_for_a_refused_file",
     RECORDED_LINKS "write d/big 4 300000; begin .; link @token d/_SUCCESS; delete @old; "
                    "commit no-wait; write z 7 30; expect-passing z old; end-pressure"},
    {"a_transaction_waits_whole_for_a_copy_whose_original_was_staged",
     HURRIED_ON(
         "objects") "options connections=1; mount; write old 1 30; write same 2 30; sync; "
                    "fill-store 400000; write x 3 300000; apply copy:x:y,remove:old no-wait; "
                    "expect-passing same y,old; end-pressure"},
    {"a_successor_publishes_files_that_later_records_left_out",
     "start 1 objects refresh=1,commit_size=1 hurried; mount; mkdir locked; sync; refusal name; "
     "write-many locked 3; pause 3000; mkdir e; pause 3000; mkdir f; pause 3000; stop forget 0; "
     "end-pressure"},
    ON_BOTH("an_upload_that_keeps_failing_delays_no_other_file",
            "mount; refusal dropped; write a 1 300000; write b 2 30; pause 30000; "
            "expect-published b; write c 3 30; pause 3000; expect-published c; end-pressure"),
    {"files_whose_pack_keeps_failing_go_up_one_by_one",
     ON("objects") "refusal dropped; write a 1 150000; write b 2 150000; pause 30000; "
                   "expect-published a; expect-published b; end-pressure"},
    ON_BOTH("files_stay_readable_after_a_restart_while_their_record_finds_no_room",
            "options refresh=1; mount; write-outside a 1 30; write-outside b 2 30; sync; "
            "fill-store 0; rename a b exchange; pause 3000; stop restart 0; read; end-pressure"),
    ON_BOTH("files_stay_readable_after_a_restart_while_their_record_keeps_failing",
            "options refresh=1; mount; write-outside a 1 30; write-outside b 2 30; sync; "
            "refusal records; rename a b exchange; pause 3000; stop restart 0; read; end-pressure"),
    ON_BOTH("kept_content_can_be_given_up_again_after_the_state_is_lost",
            "options keep=1d; mount; write a 1 5000; sync; write a 2 30; sync; fill-store -100000; "
            "expire; pause 3000; stop forget 0; audit"),
    {"a_change_of_mode_that_keeps_failing_delays_no_other_file",
     HURRIED_ON("directory") "mount; write odd#name 1 30; sync; refusal failing; "
                             "chmod odd#name 0600; write a 2 30; pause 30000; write b 3 30; "
                             "pause 3000; expect-published b; end-pressure"},
    ON_BOTH("an_outside_file_shows_beside_a_symbolic_link",
            "options refresh=1; mount; follow; symlink s; write-over-symlink s 1 30 0; "
            "remount store"),
    ON_BOTH("a_deletion_frees_a_full_store_without_merging_the_queue",
            "options commit_size=4; " SOME_FILES "; fill-store 0; write-many d 12; delete y; "
            "expect-free 20000; sync-in-room; expect-records-within 8; remount store; audit"),
    ON_BOTH("kept_content_can_be_given_up_behind_a_queue",
            "options commit_size=4,keep=1d; " SOME_FILES "; fill-store 0; write-many d 6; "
            "delete y; expire; " AND_RECOVERS),
    ON_BOTH("kept_content_can_be_given_up_although_a_cut_builds_on_it",
            "options commit_size=4,keep=1d; " SOME_FILES "; fill-store 0; overwrite y 3 4 30; "
            "write-many d 12; delete y; expire; " AND_RECOVERS),
    ON_BOTH("a_cut_keeps_no_deleted_copy_of_a_snapshots_file_on_a_full_store",
            "options commit_size=4; " HELD_BY_SNAPSHOT "; fill-store 0; write-many d 8; "
            "restore S1 y w no-wait; write-many d 8; delete w; drop-snapshot S1; " AND_RECOVERS),
    {"a_slow_rewrite_delays_no_other_file",
     SLOW_REWRITE "write b 3 30; pause 1000; expect-all-published yes"},
    {"a_file_that_is_rewritten_again_rests_until_another_changes",
     SLOW_REWRITE "write a 3 300000; pause 3000; write b 4 30; delete b; pause 9000; "
                  "expect-all-published no; write b 4 30; pause 6000; expect-all-published yes"},
    {"a_read_needs_no_room_in_the_cache",
     "start 1 objects cache_size=1G plain; mount; write a 1 2500000; remount store; begin .; "
     "write @b 2 3900000; options cache_size=4M; remount state; read"},
    {"checksums_are_patched_also_after_a_checkpoint",
     ON("objects") "write a 1 3900000; sync; gc history; overwrite a 1200000 2 30; sync; "
                   "append a 3 700000; sync; chmod a 0600; sync; remount store; read"},
    {"a_full_disk_is_read_through_memory",
     ON_FULL_DISK("objects", "") "write a 1 5000000; write b 2 30; write c 3 70000; remount store; "
                                 "fill-disk 0; read; delete b; sync; stop restart 0; read"},
    {"a_full_disk_publishes_what_an_outage_has_left",
     ON_FULL_DISK("directory",
                  "") "write a 1 2500000; write d 2 30; remount store; outage 9000; "
                      "overwrite a 5 3 30; write b 4 300000; write c 5 5000; "
                      "fill-disk 0; write e 6 30; delete d; stop restart 0; mend; sync"},
    {"a_full_disk_is_mounted_after_a_power_cut_has_undone_an_eviction",
     "start 1 objects refresh=1 worst-power-cuts,full-disks; mount; write-fsync a 1 5000000; sync; "
     "options refresh=1,cache_size=4M; stop restart 0; read; fill-disk 0; stop power-cut 0; read"},
    {"a_full_disk_ends_the_wait_of_a_writer_beside_a_clone",
     ON_FULL_DISK("directory", ",keep=1d") "write a 1 70000; sync; begin .; delete a; "
                                           "write @b 2 300000; fill-disk 0; write c 3 300000; "
                                           "write @d 4 300000; sync; end-pressure; commit wait"},
    {"a_deleted_file_leaves_the_cache",
     SMALL_CACHE("objects") "outage 9000; write a 1 2000000; open 1 a kept; delete a; mend; "
                            "write b 2 1100000; read; close 1; sync; sync; expect-hidden attic 0"},
    {"a_deleted_file_outgrows_the_cache_between_fsyncs",
     SMALL_CACHE("directory") "open 1 a emptied; delete a; pwrite 1 0 1 1500000; fsync 1; "
                              "pwrite 1 1500000 2 1500000; fsync 1; pwrite 1 3000000 3 1500000; "
                              "expect-hidden attic 0; read"},
    {"uploads_that_keep_failing_end_the_wait_for_room",
     HURRIED_ON("objects") "options cache_size=4M; mount; sync; refusal puts; "
                           "fill-cache 250000; end-pressure"},
    {"a_cache_may_be_smaller_than_its_backlog",
     ON("directory") "write c 1 2500000; remount store; overwrite c 5 2 30; shrink-cache a b 3; "
                     "mend; write d 4 300000; read; sync"},
    {"a_copy_of_the_store_keeps_inodes_and_hard_links",
     ON("directory") "write a 1 70000; link a b; remount copy"},
    {"both_names_of_a_parked_file_keep_its_old_content",
     ON("objects") "write a 1 700; link a b; sync; refusal staging; append a 2 30; sync; stop "
                   "forget 0"},
    {"a_new_link_to_a_parked_file_is_not_recorded",
     ON("objects") "write a 1 700; sync; refusal staging; append a 2 30; link a b; sync; stop "
                   "forget 0"},
    {"a_directory_outlives_the_files_that_an_outside_writer_deletes",
     ON("objects") "mkdir a; write a/b 1 700; remount store; delete-outside a/b; remount store"},
    {"a_replaced_marker_does_not_ride_along",
     ON("directory") "mkdir a; write a/_SUCCESS 1 7; sync; write a/part 2 1; rename a b over; "
                     "append b/_SUCCESS 3 7; sync"},
    {"a_deleted_marker_does_not_ride_along",
     ON("directory") "mkdir a; write a/_SUCCESS 1 7; sync; write a/part 2 1; rename a b over; "
                     "delete b/_SUCCESS; sync"},
    {"a_successor_publishes_a_parked_file_whose_content_is_there",
     ON("objects") "mkdir a; mkdir d; write d/b 1 5000; snapshot S2; refusal room; "
                   "rename d/b a exchange; restore S2 d in-place no-wait; sync; stop forget 0"},
    {"a_directory_that_is_made_again_keeps_what_lies_below",
     "start 58 objects+no-conditions refresh=1,cache_size=4M,lease=1 bad-luck; mount; mkdir b; "
     "mkdir b/c; write b/c/locked 994 30; write locked 0 70000; chmod b/c/locked 0750; "
     "append b/c/locked 1 5000; mkdir b/c/a; delete-outside locked; truncate b/c/locked 70000; "
     "link b/c/locked a; chmod b 0700; write b/b 973 70000; pause 1; rename b/b d over; "
     "pause 6000; restore 1 b/c b/c/_SUCCESS wait; pause 210; pause 20; pause 5; pause 50; "
     "rename d d over; restore 1 . in-place wait; note b/c/locked y; "
     "apply copy:d:locked,absent:b no-wait; delete-outside b/c/locked; remount store"},
    {"a_draft_keeps_a_base_that_its_file_has_lost",
     ON("objects") "write a 1 300000; remount store; race append-open a b 2 30 write 0; audit"},
    {"a_seal_that_a_restart_finishes_is_flushed",
     "start 1 directory refresh=1 hurried,worst-power-cuts; mount; outage 9000; write a 1 70000; "
     "stop restart 0; outage 9000; write-fsync b 2 30; stop power-cut 0"},
    {"a_draft_without_checksums_is_flushed_at_its_close",
     "start 1 directory refresh=1 hurried,worst-power-cuts; mount; outage 9000; "
     "write-fsync a 1 30; overwrite a 5 2 70000; stop power-cut 0"},
    {"a_marker_that_waits_keeps_its_published_content",
     ON("objects") "mkdir d; write x 1 30; sync; "
                   "refusal room; write d/a 3 300000; rename x d/_SUCCESS over; sync; "
                   "stop forget 0; pause 6000; gc plain; expect-hidden attic 1; restore 1 x "
                   "in-place wait"},
    {"a_parked_copy_leaves_kept_content_in_the_attic",
     ON("directory") "write a 1 700; write-killed a 2 30; sync; refusal name; "
                     "restore-event locked no-wait; sync; mend; sync; delete locked; sync; "
                     "restore-event in-place wait"},
    {"a_found_directory_does_not_get_the_number_of_a_found_file",
     "start 15328 objects+only-put-if refresh=1,cache_size=6M,keep=1d,connections=2 "
     "plain,power-cuts; mount; follow; promote-local file 529 1 locked replace; "
     "promote locked c replace; apply mkdir:d wait; race rename c d/c 583 0 write 7; "
     "rename c a over; delete d/c; rename a b over; delete b; promote-local tree 204 0 c keep; "
     "race-directory c a 0 1 3"},
    {"a_deletion_passes_a_transaction_that_does_not_fit",
     "start 910094 objects+no-hashes refresh=1,cache_size=4M,connections=2 plain,bad-luck; mount; "
     "mkdir locked; mkdir locked/_SUCCESS; write a 45 5000; write B 276 700; "
     "write locked/_SUCCESS/c 168 1; write locked/b 919 700; "
     "race link B locked/d 839 30 delete 22; refusal room; delete locked/_SUCCESS/c; delete a; "
     "restore 2 locked locked/_SUCCESS/c wait; fault replace 24; sync; pause 6000"},
    {"acls_are_inherited_and_close_the_store",
     ON("directory") "mkdir a; default-acl a 0105755; write a/b 1 30; mkdir a/c; begin a; "
                     "write @d 2 30; commit wait; write-outside a/b 3 30; write-outside a/e 4 30; "
                     "acl a/d 0; chmod a/c 0750; sync; remount copy"},
    {"the_feed_has_a_parked_file_only_once_the_store_has_it",
     ON("directory") "write x 1 30; sync; refusal name; rename x locked over; write b 2 30; sync; "
                     "poll-feed; link b c; sync; poll-feed; mend; check-feed"},
    {"the_feed_follows_each_part_of_a_large_move",
     QUEUED_ON(
         "objects") "write d/a 1 30; write d/b 2 30; write d/c 3 30; write d/d 4 30; "
                    "write d/B 5 30; write d/_SUCCESS 6 30; sync; poll-feed; rename d a over; "
                    "pause 1; poll-feed; pause 50; poll-feed; pause 50; poll-feed; check-feed"},
    {"two_kills_lead_to_the_content_from_before_both",
     ON("objects") "write a 1 700; write-killed a 2 30; write-killed a 3 30; sync; remount store; "
                   "restore-event b wait; restore-event in-place wait"},
    {"one_refused_download_is_no_conflict",
     ON("directory+coarse+no-times") "write a 1 30; sync; delete a; refuse-next get; sync"},
    {"a_transaction_that_does_not_fit_waits_aside",
     ON("directory") "follow; withhold large nothing delete; remount store; audit"},
    {"a_transaction_with_a_refused_key_waits_aside",
     ON("objects") "withhold key forget mend; audit"},
    {"a_promoted_directory_waits_for_all_its_files",
     ON("objects") "mkdir t; write t/a 1 30; sync; refusal large; write t/b 2 300000; write t/c 3 "
                   "30; "
                   "apply rename:t:out no-wait; write z 4 30; expect-passing z t/a,out/a,out/c; "
                   "delete out/b; expect-way-out"},
    {"a_file_stays_while_its_replacement_waits",
     ON("directory") "mkdir d; write x 1 30; sync; refusal large; begin d; write @a 2 300000; "
                     "write @b 3 30; commit no-wait; rename d/b x over; write z 4 30; "
                     "expect-passing z x; stop forget 0"},
    {"a_symbolic_link_keeps_its_old_name_while_it_waits",
     ON("directory") "symlink s; sync; refusal large; begin .; mkdir @n; write @n/big 2 300000; "
                     "commit no-wait; rename s n/s over; write y 3 30; sync; write s 1 30; "
                     "write z 4 30; expect-passing z s; delete n/big; expect-way-out"},
    {"a_mode_is_set_when_its_transaction_has_waited",
     ON("directory") "write x 1 30; sync; refusal large; begin .; chmod @x 0700; write @a 2 "
                     "300000; "
                     "commit no-wait; sync; mend; sync"},
    {"a_refused_step_keeps_its_transaction_from_destroying",
     ON("directory") "write x 1 30; write y 2 30; sync; refusal name; begin .; delete @x; "
                     "write @y 3 30; write @locked 4 30; commit no-wait; write z 5 30; "
                     "expect-passing z x,y; expect-passing z x,y; delete locked; expect-way-out"},
    {"a_rename_that_keeps_failing_is_parked",
     ON("directory") "write locked 1 30; sync; refusal failing; write locked 2 30; pause 6000; "
                     "write z 3 30; expect-passing z locked; delete locked; mend; sync"},
    {"a_put_that_keeps_failing_is_parked",
     ON("objects") "refusal failing; write locked 2 30; pause 6000; write z 3 30; "
                   "expect-passing z locked; rename locked a over; expect-way-out"},
    {"a_far_follower_reads_what_a_near_writer_replaces", ON("objects") "read-hot rename 700 15"},
    {"a_follower_reads_a_large_file_that_is_replaced_meanwhile",
     ON("directory") "read-hot rename 2200000 0"},
    {"a_follower_opens_a_twin_of_the_same_second", ON("directory+coarse") "read-twin write 0"},
    {"a_follower_opens_a_twin_long_after", ON("directory+coarse") "read-twin rename 60000"},
    {"a_follower_opens_a_twin_that_the_store_has_stamped",
     ON("directory+coarse+no-times") "read-twin write 0"},
    {"a_follower_opens_unchanged_files_in_one_round_trip",
     ON("directory+coarse") "open-unchanged idle"},
    {"a_follower_opens_an_old_file_without_catching_up",
     ON("directory+coarse") "open-unchanged busy"},
    {"a_follower_reads_in_a_directory_that_is_replaced",
     ON("directory") "read-hot directory 700 0"},
    {"verify_passes_a_superseded_base",
     ON("objects") "write a 1 30; gc history; chmod a 0600; sync; refuse-next remove; gc-in-vain; "
                   "expect-hidden checkpoint 2; audit"},
    {"a_packed_edit_outlives_the_file_that_it_was_built_on",
     "start 1020030 objects+no-hashes+new-etags+bends-paths "
     "refresh=1,cache_size=4M,keep=1d,connections=2,marker=m "
     "reads-all,power-cuts,bad-luck,full-disks; mount; mkdir m; mkdir m/a; write a. 699 5000; "
     "write m/a/a\\b 640 0; write m/a/a 61 70000; stop power-cut 0; fill-disk 0; "
     "inbox-delete a. m/a works; rename m/a/a m/a/index over; "
     "race append m/a/index m/m 848 700 write 8"},
    {"a_power_cut_brings_back_no_name_in_staging",
     "start 1 objects refresh=1 plain,power-cuts; mount; hold-late-puts; outage 9000; "
     "write-fsync a 1 30; stop restart 0; fault late 1; pause 300; stop power-cut 0; sync; land; "
     "sync"},
    {0}};
