/* When the writer begins its next cycle. Plain data and pure functions, for the publishing thread.
 * All times are steady ones. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

/* Zeroed at first, which tries parked files again at once. */
struct schedule {
    int64_t ended;                   /* the last cycle */
    unsigned failures;               /* in a row */
    int64_t pause;                   /* after the last of those */
    int64_t parked_at, parked_pause; /* NEVER while nothing is parked */
};

/* What is waiting. */
struct workload {
    int64_t dirty, first_change, last_change; /* since the last cut: see journal/backlog.h */
    int64_t sweep_due;
    int64_t rest_until; /* see rest.h */
    bool awaited;       /* by a request */
    bool pressed;       /* by an application that needs room in the cache */
    bool has_queue;     /* of cuts */
    bool urgent;        /* the claim is in doubt, or a pass over the modes is running */
};

int64_t schedule_next(const struct schedule *schedule, const struct workload *workload);

struct cycle_result {
    int64_t ended;
    const struct error *error;
    bool tried_parked, any_parked;
};

void schedule_update(struct schedule *schedule, const struct cycle_result *cycle);
