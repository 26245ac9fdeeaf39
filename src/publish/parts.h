/* What the publisher's modules work with. The publisher owns it, and nothing changes while the
 * volume is open except `rest` and the atomic counters of `progress`. */
#pragma once

#include "adopt/listings.h"
#include "base/signature.h"
#include "content/content.h"
#include "tree/tree.h"

#define FULL_STORE_REMEDY                                                                          \
    "free space on the store, delete files or snapshots here, or give up kept content with "       \
    "stagefs gc --expire"

struct publish_options {
    bool follow, takeover;
    bool create;         /* make the store's root directory, unless the state knows a volume */
    bool readback;       /* check uploads by downloading them */
    bool trust_sizes;    /* the size proves an upload in one piece, whatever the channel */
    bool record_links;   /* publish one name of a hard link only */
    int64_t refresh;     /* a follower looks for commits twice in this time */
    int64_t keep;        /* how long content stays in the attic after losing its last name */
    int64_t commit_size; /* see journal/queue.h */
    const char *holder;
    const char *markers; /* see model/marker.h */
    EVP_PKEY *key;       /* signs records, unless NULL */
};

/* What a commit leaves for the writer to do. */
enum followup {
    FOLLOWUP_COMMIT = 1 << 0, /* another commit at once, as when a source was lost */
    FOLLOWUP_RELIST = 1 << 1, /* somebody else has written to the store */
    FOLLOWUP_SWEEP = 1 << 2,  /* something in .stagefs has become waste */
};

struct progress {
    atomic_llong bytes_sent;
    atomic_llong steps_done, steps_total; /* of the latest commit */
    atomic_uint followups;                /* any worker adds one, and the writer takes them */
    atomic_uint dropped_cuts;             /* in a row: see content/need.h */
    atomic_llong resumed;                 /* the wall time of the latest start or recovery */
    atomic_llong inherited;               /* the newest record at that time: see admission.c */
    atomic_llong failing_since;           /* see steps/lasting.h */
    atomic_bool has_singled_out;          /* in this run of a commit: see there too */
    atomic_llong uploads_failing_since;   /* as failing_since, for staging */
    atomic_size_t longest_path; /* that the store has taken in a trial: see steps/reach.h */
};

struct publish_parts {
    struct remote *remote;
    struct store *store;
    struct journal *journal;
    struct journal *side; /* a side connection, so that applications need not wait for long reads */
    struct tree *tree;
    struct content *content;
    struct listings *listings;
    const struct publish_options *options;
    struct progress *progress;
    struct rest *rest;
    struct semaphore *preloads; /* see source.h */
};
