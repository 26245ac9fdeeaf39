/* The plain values that the publisher's modules pass to each other. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "base/signature.h"

/* They do not change while the volume is open. */
struct publish_options {
    bool follow, takeover;
    bool create;       /* make the store's root directory, unless the state knows a volume */
    bool readback;     /* check uploads by downloading them */
    bool trust_sizes;  /* the size proves an upload in one piece, whatever the channel */
    bool record_links; /* publish one name of a hard link only */
    int64_t refresh;   /* a follower looks for commits twice in this time */
    int64_t keep;      /* how long content stays in the attic after losing its last name */
    const char *holder;
    EVP_PKEY *key; /* signs records, unless NULL */
};

/* Of the latest commit, for any thread to read. */
struct step_counts {
    atomic_llong done, total;
};

/* What a commit leaves for the writer to do. Its workers add these bits to an atomic_uint. */
enum followup {
    FOLLOWUP_COMMIT = 1 << 0, /* another commit at once, as when a source was lost */
    FOLLOWUP_REST = 1 << 1,   /* files that the store had were uploaded again */
    FOLLOWUP_RELIST = 1 << 2, /* somebody else has written to the store */
    FOLLOWUP_SWEEP = 1 << 3,  /* something in .stagefs has become waste */
};
