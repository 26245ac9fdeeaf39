#include "publish/schedule.h"

/* A commit waits for a pause in the changes, but not for ever. */
#define QUIET (200 * MILLISECOND)
#define LONGEST_DELAY (2 * SECOND)
#define FIRST_PARKED_RETRY (15 * SECOND)
#define LAST_PARKED_RETRY (600 * SECOND)

int64_t schedule_next(const struct schedule *schedule, const struct workload *workload)
{
    bool hurried = workload->pressed || workload->awaited;
    if (schedule->failures > 0)
        return schedule->ended + (hurried ? MIN(schedule->pause, SECOND) : schedule->pause);
    if (workload->urgent)
        return 0;
    if (workload->pressed)
        return schedule->ended + 50 * MILLISECOND;
    if (workload->has_queue)
        return 0;
    if (!workload->first_change)
        return MIN(schedule->parked_at, workload->sweep_due);
    int64_t quiet = MIN(workload->last_change + QUIET, workload->first_change + LONGEST_DELAY);
    return MAX(quiet, workload->rest_until);
}

void schedule_update(struct schedule *schedule, const struct cycle_result *cycle)
{
    int64_t now = schedule->ended = cycle->ended;
    schedule->pause =
        clock_backoff(schedule->failures + (error_is(cycle->error, ERROR_RETRYABLE) ? 1 : 6));
    schedule->failures = cycle->error ? schedule->failures + 1 : 0;
    if (!cycle->any_parked) {
        schedule->parked_at = NEVER;
        schedule->parked_pause = 0;
    } else if (cycle->tried_parked || schedule->parked_at == NEVER) {
        schedule->parked_pause =
            CLAMP(2 * schedule->parked_pause, FIRST_PARKED_RETRY, LAST_PARKED_RETRY);
        schedule->parked_at = now + schedule->parked_pause;
    }
}
