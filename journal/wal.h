/* SQLite's write-ahead log as bytes, in the format that SQLite documents. For this directory only.
 * It has no state, and the caller keeps SQLite from writing the file meanwhile. */
#pragma once

#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define JOURNAL_PAGE_SIZE 2048

/* The length of a log with so many frames. */
int64_t wal_length(int64_t frames);

/* The bytes of the disk that the log has or could get. */
int64_t wal_space(int fd);

/* Whether it has allocated so many bytes of the disk. */
bool wal_owns(int fd, int64_t bytes);

/* Allocates so many bytes behind the end of the last frame, or with -1 of the file, and their part
 * of the index. Returns false if the disk is too full. Where the filesystem cannot allocate ahead,
 * it is enough that they are free. */
bool wal_reserve(sqlite3 *db, int fd, int64_t end, int64_t room);

/* Writes every frame that passes its checksum again, unchanged, so that the next flush covers it.
 * Fails with ERROR_DAMAGED if those are fewer than `frames`. */
struct error *wal_rewrite(int fd, int64_t frames);

/* Copies a damaged log with new checksums, so that SQLite reads past the damage. Nothing in the
 * copy can be trusted. */
struct error *wal_mend(int from, int to);
