/* The planner: from two states of the store to the steps between them, without any I/O.
 *
 * Both states are arrays of struct place. They need to hold only the inodes that differ, but those
 * completely. A directory is known by its inode and a file by its version. Where directories
 * cannot be renamed, everything below a moved one counts as differing. */
#pragma once

#include "model/step.h"
#include "plan/turns.h"

struct plan_rules {
    bool renames; /* else the store copies, and has no real directories */
    bool folds_case;
    bool sets_time;
    bool keeps_sources;        /* of copies, for a later commit to delete */
    const char *gather_prefix; /* unique stage names start with it */
    const struct turns *turns; /* NULL if neither state has a marker */
    GHashTable *inputs;        /* the inodes that an inbox puts away, or NULL */
};

/* The files of `after` that nothing in `before` can supply. The array borrows them. */
GPtrArray *plan_missing(const GPtrArray *before, const GPtrArray *after,
                        const struct plan_rules *rules);

/* The steps in the order in which they run. Nothing may be missing. They share places with
 * `before`. It empties `after`, whose memory the steps reuse. */
GPtrArray *plan_steps(const GPtrArray *before, GPtrArray *after, const struct plan_rules *rules);

/* For each file of `after`, the file of `before` that will lie under its name unless a step
 * intervenes. The table borrows both. */
GHashTable *plan_occupants(const GPtrArray *before, const GPtrArray *after,
                           const struct plan_rules *rules);
