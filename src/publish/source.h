/* Content on its way to the store: read with every block checked, counted and paced.
 *
 * A source belongs to one thread, which calls without the journal's lock. */
#pragma once

#include "content/need.h"
#include "publish/parts.h"

struct version_source {
    struct store_source source;
    const struct publish_parts *parts;
    struct need *need; /* NULL once a record needs it */
    struct version version;
    GBytes *sums;
    GBytes *small;       /* all of it, if the journal holds that */
    bool wants_readback; /* the user has asked for it */
    bool needs_readback; /* if it goes in one piece, or in parts that the store checks */
    int64_t start, counted;
    char *block;
    int64_t block_index;
    char *preloaded;
};

struct error *version_source_open(const struct publish_parts *parts, int64_t version, int64_t mtime,
                                  struct version_source *source);
/* For staging: it fails with ERROR_NOT_WANTED once the need has ended. */
struct error *version_source_open_for(const struct publish_parts *parts, struct need *need,
                                      int64_t mtime, struct version_source *source);
/* A source of its own for a range of another. */
void version_source_slice(const struct version_source *whole, int64_t start, int64_t size,
                          struct version_source *slice);
/* Fails with ERROR_DAMAGED unless the file, whose size is right, has all of the version's bytes. */
struct error *version_source_read_back(const struct version_source *source, const char *key);
void version_source_close(struct version_source *source);
#define AUTO_SOURCE __attribute__((cleanup(version_source_close))) struct version_source

/* An upload holds a connection, and must not wait for a download that needs another. So what may
 * have to be fetched is first read into memory, in chunks of about this size and a few at a time.
 */
#define PRELOAD_SIZE (16 * MIB)
#define PRELOADS_AT_ONCE 4
struct error *version_source_may_fetch(const struct version_source *source, bool *fetches);
struct error *version_source_preload(struct version_source *source);
/* For a whole version that is staged in a pack. That has all its bytes, even if an outside writer
 * has since destroyed the file that it was built on. */
struct error *version_source_preload_packed(struct version_source *source,
                                            const struct place *member);
