/* Zstandard, for bytes in memory and for files. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

GBytes *compress_bytes(const void *data, size_t size);
/* Appends to `text`. Returns false for damaged input, or for more than `limit` bytes. */
bool expand_bytes(const void *data, size_t size, size_t limit, GString *text);

/* These go from one descriptor's position to its end. */
struct error *compress_file(int from, int to, const atomic_bool *cancelled);
struct error *expand_file(int from, int to, int64_t limit);
