/* Lets a caller count the bytes that a transfer far below it moves, and stop that transfer. All
 * state is the calling thread's own. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct meter {
    struct error *(*advance)(void *context, int64_t bytes); /* an error stops the transfer */
    void *context;
};

/* Puts this thread's transfers under a meter, or under none, and returns the one before. */
const struct meter *meter_bind(const struct meter *meter);

/* For whoever moves bytes, after each buffer. */
struct error *meter_advance(int64_t bytes);
