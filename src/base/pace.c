#include "base/pace.h"

#include <glib.h>

#include "base/clock.h"

/* Time is booked in short spans, so that a new limit holds at once and threads take turns. */
#define SPANS_A_SECOND 50

/* Returns when the span ends. Unused time is not saved up beyond one span. */
static int64_t book(struct pace *pace, int64_t duration)
{
    long long paid = pace->paid, end;
    do
        end = MAX(paid, clock_steady() - SECOND / SPANS_A_SECOND) + duration;
    while (!atomic_compare_exchange_weak(&pace->paid, &paid, end));
    return end;
}

void pace_wait(struct pace *pace, int64_t bytes, const atomic_bool *cancelled)
{
    for (int64_t limit; bytes > 0 && (limit = pace->limit) > 0 && !*cancelled;) {
        int64_t share = MIN(bytes, limit / SPANS_A_SECOND + 1);
        int64_t left =
            book(pace, (int64_t)((double)share / (double)limit * SECOND)) - clock_steady();
        if (left > 0)
            clock_sleep(left);
        bytes -= share;
    }
}
