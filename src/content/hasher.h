/* Computes a version's fingerprints from its bytes in order. */
#pragma once

#include "journal/versions.h"

static inline size_t block_length(int64_t size, int64_t block)
{
    return MIN(BLOCK_SIZE, size - block * BLOCK_SIZE);
}

struct hasher;

/* Block checksums are always computed; the SHA-256 only if asked for. */
struct hasher *hasher_new(bool with_sha256);
struct hasher *hasher_copy(const struct hasher *hasher);
void hasher_free(struct hasher *hasher);
typedef struct hasher hasher_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(hasher_t, hasher_free)

void hasher_add(struct hasher *hasher, const void *data, size_t size);

/* These describe what was added so far; more can follow. */
int64_t hasher_size(const struct hasher *hasher);
struct sha256 hasher_sha256(const struct hasher *hasher);
GBytes *hasher_sums(const struct hasher *hasher);

/* Whether a block's bytes match its entry in a version's sums. */
bool block_matches(GBytes *sums, int64_t block, const void *data, size_t size);
