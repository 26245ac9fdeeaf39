/* Fixes what belongs to a commit: the dirty inodes as they are now, and where they lie. A cut is
 * plain data that belongs to the publishing thread. Its inodes stay dirty until its record is on
 * the store, so it may be dropped at any time. */
#pragma once

#include "adopt/listings.h"
#include "plan/plan.h"
#include "publish/expiry.h"
#include "publish/options.h"

struct cut {
    int64_t number, last_event;
    GPtrArray *nodes;          /* struct record_node */
    GPtrArray *before, *after; /* struct place: see plan/plan.h */
    GHashTable *staged;        /* the paths in `before` that this commit has put on the store */
    GPtrArray *held;           /* struct held */
    bool reuses_stage;         /* an earlier attempt has staged some of `before` */
    bool takes_snapshot;
    unsigned followups; /* enum followup */
    struct plan_rules rules;
};

/* A file of the cut whose content could not be staged. */
struct held {
    struct place *wanted;
    struct error *cause;
    char *remains; /* where what is left of lost content was set aside */
};

/* Content that it needs was deleted or changed on the store, so waiting cannot help. */
static inline bool held_is_lost(const struct held *held)
{
    return error_is(held->cause, ERROR_SOURCE_CHANGED);
}

/* What a cut is taken from. */
struct cutter {
    struct tree *tree;
    struct listings *listings;
    struct expiry *expiry;
    const struct publish_options *options;
};

/* Called without the journal's lock. With `evacuate`, the cache is full, and what clones hold of it
 * goes to the attic. */
struct error *cut_take(const struct cutter *cutter, bool evacuate, struct cut **cut);
/* A cut has references to its content until this, or else until the next cut. */
struct error *cut_release(struct journal *journal);
void cut_free(struct cut *cut);
typedef struct cut cut_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(cut_t, cut_free)

/* Takes the error. */
void cut_hold(struct cut *cut, const struct place *wanted, struct error *cause);
