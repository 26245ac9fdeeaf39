/* Holds many threads to one rate of bytes. All zeros is no limit. It has no lock. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct pace {
    atomic_llong limit; /* bytes a second, or 0; may change at any time */
    atomic_llong paid;  /* the steady time until which the rate is spent */
};

/* Waits until that many more bytes may pass, or until `cancelled` is set. */
void pace_wait(struct pace *pace, int64_t bytes, const atomic_bool *cancelled);
