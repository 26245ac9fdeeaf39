/* For `stagefs doctor`: makes the calls that a mount relies on, on scratch keys, and checks what
 * they leave there. One thread calls; it takes no lock. */
#pragma once

#include "base/io.h"
#include "store/store.h"
#include "volume/checkup.h"

#define SAMPLE_SIZE (64 * KIB)

/* A scratch file that is on the store. */
struct sample {
    const char *key;
    struct store_item stored;
    struct store_source source;
    struct sha256 hash;
    unsigned char bytes[SAMPLE_SIZE];
};

/* The store has been probed. Returns the first failure, after reporting it. */
struct error *rehearse(struct store *store, const struct sample *sample, checkup_report *report);
