/* Fixes what belongs to a commit: the dirty inodes as they were at the oldest cut in the queue, or
 * else as they are now, and where they lie. A cut is plain data that belongs to the publishing
 * thread. Its inodes stay dirty until its record is on the store, so it may be dropped at any time.
 * Its content has references of the kind REFERENCE_CUT until they are dropped, or else until the
 * next cut. */
#pragma once

#include "plan/plan.h"
#include "publish/parts.h"

struct cut {
    int64_t number, last_event;
    GPtrArray *nodes;          /* struct record_node */
    GPtrArray *before, *after; /* struct place: see plan/plan.h */
    GHashTable *staged;        /* the paths in `before` that this commit has put on the store */
    GHashTable *directories;   /* those of hard links, to their paths in `after` */
    GPtrArray *shelves;        /* with a marker: the directories of files that it leaves out */
    GPtrArray *held;           /* struct held */
    struct withheld *withheld; /* what has been taken out of it again, or NULL: see withhold.h */
    bool reuses_stage;         /* an earlier attempt has staged some of `before` */
    bool takes_snapshot;
    bool is_part; /* of a large move, so the cut stays in the queue after this commit */

    char *markers;       /* the globs in force */
    struct turns *turns; /* those of the rules */
    struct plan_rules rules;
};

/* A file of the cut whose content could not be staged. Before staging, it is a directory that must
 * be listed to be moved, which the store refuses. */
struct held {
    struct place *wanted;
    struct error *cause;
    char *remains; /* where what is left of lost content was set aside */
};

void held_free(void *held);

/* Content that it needs was deleted or changed on the store, so waiting cannot help. */
static inline bool held_is_lost(const struct held *held)
{
    return error_is(held->cause, ERROR_SOURCE_CHANGED);
}

/* What the writer asks of a cut, and learns of it. */
struct cut_order {
    struct large_move *move;
    bool evacuate; /* the cache is full, and what clones hold of it goes to the attic */
    int64_t now;   /* for attic_spent_places */
    /* From this cut on, unless it is 0, shelved files above that inode are tried again. */
    int64_t retries_from, retries_after;

    int64_t taken;         /* gets the cut's number; it may yet be merged with later ones */
    int64_t retried_up_to; /* gets the next `retries_after`, or 0 if no files are left */
    bool is_part;          /* gets that of the cut */
};

/* Called without the journal's lock, which it holds only to fix the moment. */
struct error *cut_take(const struct publish_parts *parts, struct cut_order *order,
                       struct cut **cut);

/* Makes the next cut one of the present. Called without the journal's lock. */
struct error *cut_merge_queue(struct journal *journal);

void cut_free(struct cut *cut);
typedef struct cut cut_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(cut_t, cut_free)

/* For a place of the cut that is not to be published yet: a marker's last turn, or the first of any
 * other. */
int64_t cut_turn_of(const struct cut *cut, const char *path, int64_t ino);

/* Takes the error. */
void cut_hold(struct cut *cut, const struct place *wanted, struct error *cause);

/* Applications wait for the journal's lock, so a pass over a cut holds it for so many rows at most.
 */
#define ROWS_AT_ONCE 256

/* Enters for the rows from `first` on. Without a pause, no waiter would wake in time to get in. */
static inline void enter_for_rows(struct journal *journal, int64_t first)
{
    if (first > 0)
        clock_sleep(MILLISECOND / 10);
    journal_enter_briefly(journal);
}
