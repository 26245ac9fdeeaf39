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
    {"calls_of_a_commit_of_changed_links", BOTH_KINDS, FAULTS, 4,
     "mount; mkdir 1; mkdir 2; write 1/f 1 30; note 1/f x-long; link 1/f 1/g; link 1/f 2/f; "
     "link 1/f 2/g; link 1/f h; sync",
     "mkdir 3; link 2/f 3/f; delete 1/f; rename 1/g 3/g over; rename 2 4 over; chmod h 0600; sync",
     AND_COLD},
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
    {"one_failed_call_does_not_end_a_promotion", "directory", "fail", 1,
     "mount; write x 1 30; sync", "promote x y plain", "sync"},
    {"calls_of_a_rescue", BOTH_KINDS, COMMAND_FAULTS, 3, SOME_FILES, "write-killed y 4 30; sync",
     "sync; remount store; ?restore-event in-place wait; audit"},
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

const struct script found_faults[] = {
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
    {"a_spill_that_the_store_refuses_is_no_progress",
     SMALL_CACHE("directory") "sync; open 1 a emptied; pwrite 1 0 1 1100000; refusal room; "
                              "write b 2 30; sync; pwrite 1 1100000 2 1000000; end-pressure"},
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
    {"two_kills_lead_to_the_content_from_before_both",
     ON("objects") "write a 1 700; write-killed a 2 30; write-killed a 3 30; sync; remount store; "
                   "restore-event b wait; restore-event in-place wait"},
    {"one_refused_download_is_no_conflict",
     ON("directory+coarse+no-times") "write a 1 30; sync; delete a; refuse-next get; sync"},
    {"verify_passes_a_superseded_base",
     ON("objects") "write a 1 30; gc history; chmod a 0600; sync; refuse-next remove; gc-in-vain; "
                   "expect-hidden checkpoint 2; audit"},
    {0}};
