/* Proves that a file on the store has the bytes that were sent. Its size does not: a server that
 * empties a file before it appends leaves zeros, and the right size. */
#pragma once

#include "content/content.h"

/* Compares the bytes from `start`, where a block begins, up to `end` with the checksums of the
 * whole file. A difference is ERROR_DAMAGED. */
struct error *read_back_blocks(struct content *content, const char *key, GBytes *sums,
                               int64_t start, int64_t end);

/* The same for a whole version, and by its SHA-256 too. It stops at the first block that differs.
 */
struct error *read_back_version(struct content *content, const char *key, GBytes *sums,
                                const struct version *version);
