/* The hashes that let an object store refuse a body that was damaged on its way. */
#pragma once

#include "store/store.h"

struct payload {
    struct sha256 sha256;
    char md5[25]; /* in base 64; empty unless it was asked for */
};

/* Reads the body only for what is not known. An MD5 vouches for the bytes that were read, so those
 * are checked against a known SHA-256 on the way. */
struct error *payload_hash(const struct store *store, const struct store_source *body,
                           bool with_md5, struct payload *payload);
