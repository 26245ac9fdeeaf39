/* Tells an upload when nobody needs its content any more, so that its cut is dropped and merged
 * with the later changes.
 *
 * A dropped cut publishes nothing, and a file may be replaced all the time. So only the first few
 * cuts in a row are dropped at once. A further one is dropped only if the next has at most half as
 * much left to send, and that comes to an end.
 *
 * Any thread calls, without the journal's lock. It has no lock of its own. */
#pragma once

#include "content/content.h"

/* What the uploads of one cut share. */
struct cut_needs {
    struct content *content;
    int64_t last_event;      /* of the cut */
    bool keeps_all;          /* a snapshot needs content that has lost its name */
    unsigned dropped_before; /* cuts in a row */
    atomic_llong unstaged;   /* bytes */
    atomic_llong next_look;  /* the steady time at which an upload that begins may ask */
    atomic_bool dropped;
};

struct need {
    struct cut_needs *cut;
    int64_t ino, version; /* the inode is 0 for content on its way to the attic */
    atomic_llong next_look;
    atomic_bool ended;
};

#define NEED_INTERVAL (500 * MILLISECOND)

/* Both fail with ERROR_NOT_WANTED. They ask the journal only now and then, so the second can be
 * called for each block. With NULL, it never fails. */
struct error *need_begin(struct need *need);
struct error *need_check(struct need *need);
