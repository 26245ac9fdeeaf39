/* Proves that a file on the store has the bytes that were sent. Its size does not: a server that
 * empties a file before it appends leaves zeros, and the right size. */
#pragma once

#include "content/need.h"

/* Compares the bytes from `start`, where a block begins, up to `end` with the checksums of the
 * whole file. A block that differs is read again. The same difference twice is ERROR_DAMAGED, and
 * one that keeps changing is ERROR_RETRYABLE. */
struct error *read_back_blocks(struct content *content, const char *key, GBytes *sums,
                               int64_t start, int64_t end);

/* The same for a whole file whose size is known to be right, and by `sha256` too unless NULL. */
struct error *read_back_upload(struct content *content, struct need *need, const char *key,
                               GBytes *sums, int64_t size, const char *sha256);

/* For a file that may well have other content: it stops at a block that differs twice. */
struct error *read_back_version(struct content *content, const char *key, GBytes *sums,
                                const struct version *version);
