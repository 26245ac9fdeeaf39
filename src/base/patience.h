/* How long a thread that serves an application waits for the store. All state is the calling
 * thread's own. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Tells this thread how to learn that its caller has got a signal; NULL ends that. */
void patience_watch(bool (*interrupted)(void *context), void *context);

struct patience {
    int64_t limit;    /* nanoseconds without progress */
    int64_t progress; /* the steady time of the last progress */
};

struct patience patience_begin(int64_t limit);

/* The steady time at which to call patience_check again. */
int64_t patience_next_check(void);

/* Gives ERROR_INTERRUPTED or ERROR_TIMED_OUT when it is time to stop. A signal counts only after
 * two seconds without progress: few programs expect EINTR from a file, and a mapped page would turn
 * it into SIGBUS. */
struct error *patience_check(const struct patience *patience);

/* Pauses before the given retry, as long as patience_check allows. */
struct error *patience_back_off(const struct patience *patience, unsigned attempt);
