/* Content on its way to the store: read with every block checked, counted and paced.
 *
 * The uploader owns the count of bytes sent, the limit on memory for preloading, and a side
 * connection to the journal from which it reads small files, so that applications need not wait for
 * that. Any thread may use it, and a source belongs to one. All is called without the journal's
 * lock. */
#pragma once

#include "content/content.h"
#include "publish/options.h"
#include "remote/remote.h"

struct uploader;

/* Free it after an error too. */
struct error *uploader_new(struct remote *remote, struct content *content,
                           const struct publish_options *options, struct uploader **uploader);
void uploader_free(struct uploader *uploader);
int64_t uploader_bytes_sent(const struct uploader *uploader);

struct version_source {
    struct store_source source;
    struct uploader *uploader;
    struct remote *remote;
    struct content *content;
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

struct error *version_source_open(struct uploader *uploader, int64_t version, int64_t mtime,
                                  struct version_source *source);
/* A source of its own for a range of another. */
void version_source_slice(const struct version_source *whole, int64_t start, int64_t size,
                          struct version_source *slice);
void version_source_close(struct version_source *source);
#define AUTO_SOURCE __attribute__((cleanup(version_source_close))) struct version_source

/* An upload holds a connection, and must not wait for a download that needs another. So what may
 * have to be fetched is first read into memory, in chunks of about this size and a few at a time.
 */
#define PRELOAD_SIZE (16 * MIB)
struct error *version_source_may_fetch(const struct version_source *source, bool *fetches);
struct error *version_source_preload(struct version_source *source);

/* Counts bytes of it that are on the store without having been read. */
void version_source_count(const struct version_source *source, int64_t bytes);
