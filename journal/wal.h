/* SQLite's write-ahead log as bytes, in the format that SQLite documents. For this directory only.
 * It has no state, and the caller keeps SQLite from writing the file meanwhile. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define JOURNAL_PAGE_SIZE 2048

/* The length of a log with so many frames. */
int64_t wal_length(int64_t frames);

/* Writes every frame that passes its checksum again, unchanged, so that the next flush covers it.
 * Fails with ERROR_DAMAGED if those are fewer than `frames`. */
struct error *wal_rewrite(int fd, int64_t frames);

/* Copies a damaged log with new checksums, so that SQLite reads past the damage. Nothing in the
 * copy can be trusted. */
struct error *wal_mend(int from, int to);
