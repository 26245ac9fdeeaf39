#include "base/patience.h"

#include <inttypes.h>

#include "base/clock.h"

static _Thread_local bool (*is_interrupted)(void *context);
static _Thread_local void *interrupt_context;

void patience_watch(bool (*interrupted)(void *context), void *context)
{
    is_interrupted = interrupted;
    interrupt_context = context;
}

struct patience patience_begin(int64_t limit)
{
    return (struct patience){limit, clock_steady()};
}

int64_t patience_next_check(void)
{
    return clock_steady() + 100 * MILLISECOND;
}

struct error *patience_check(const struct patience *patience)
{
    int64_t waited = clock_steady() - patience->progress;
    if (waited > patience->limit)
        return error_new(ERROR_TIMED_OUT, "the store made no progress for %" PRId64 " s",
                         patience->limit / SECOND);
    if (waited > 2 * SECOND && is_interrupted && is_interrupted(interrupt_context))
        return error_plain(ERROR_INTERRUPTED);
    return NULL;
}

struct error *patience_back_off(const struct patience *patience, unsigned attempt)
{
    int64_t pause = clock_backoff(attempt), until = clock_steady() + MIN(pause, 2 * SECOND);
    for (int64_t left; (left = until - clock_steady()) > 0;) {
        TRY(patience_check(patience));
        clock_sleep(MIN(left, 100 * MILLISECOND));
    }
    return NULL;
}
