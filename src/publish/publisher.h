/* Keeps a journal and a store in step: a writer publishes commits, and a follower applies them.
 * All functions are called without the journal's lock. */
#pragma once

#include "content/content.h"

/* What the publisher needs from the filesystem above it. The functions are those of fs/fs.h. */
struct publish_host {
    void *context;
    struct error *(*catch_kernel_up)(void *context);
    void (*sweep)(void *context);
    void (*freeze)(void *context);
    void (*distrust_listings)(void *context);
    struct error *(*list)(void *context, const int64_t *directories, size_t count);
};

struct publish_options {
    bool follow, takeover;
    bool readback;     /* check uploads by downloading them */
    bool record_links; /* publish one name of a hard link only */
    int64_t refresh;   /* a follower looks for commits twice in this time */
    const char *holder;
    bool create;      /* make the store's root directory, unless the state knows a volume */
    int64_t keep;     /* how long content stays in the attic after losing its last name */
    EVP_PKEY *key;    /* signs records, unless NULL */
    int64_t lease;    /* see fencing.h */
    bool trust_sizes; /* the size proves an upload in one piece, whatever the channel */
};

struct publisher;

struct error *publisher_new(struct journal *journal, struct content *content, struct store *store,
                            const struct publish_options *options, struct publish_host host,
                            struct publisher **publisher);

/* Catches up with the store and, for a writer, claims it; then goes on in the background. A state
 * that knows its volume also starts while the store is down. */
struct error *publisher_start(struct publisher *publisher);

/* Asks for all changes so far to be published now, and for parked steps to be tried once more. */
int64_t publisher_request(struct publisher *publisher);

/* Waits for a request. At the steady deadline the error has ERROR_IN_PROGRESS, and one may wait
 * again. Steps that are still parked are ERROR_PERMANENT. */
struct error *publisher_await(struct publisher *publisher, int64_t request, int64_t deadline);

/* Gives up the claim if everything is published, waiting until the steady deadline at most, and
 * ends the background work. Cancels the store. */
void publisher_stop(struct publisher *publisher, int64_t deadline);
void publisher_free(struct publisher *publisher);

/* Proves by SHA-256 that the store holds this content under a path of the tree. A check that a step
 * made after the wall time `since` counts, if the file is unchanged; else it is read back. */
struct error *publisher_verify(struct publisher *publisher, const char *path, const char *sha256,
                               int64_t since);

/* A file whose bytes lie only under another name on the store, where an outside writer could
 * replace them. Publishing ends that, so none is found while the store is known to take nothing. */
struct exposure {
    int64_t ino, version; /* the version is 0 if it is not exposed */
    int64_t event;        /* the latest at the time */
};
struct error *publisher_find_exposure(struct publisher *publisher, int64_t ino,
                                      struct exposure *exposure);
/* Fails if its content has been lost since. */
struct error *publisher_check_exposure(struct publisher *publisher,
                                       const struct exposure *exposure);

enum repair_source { REPAIR_FROM_CACHE, REPAIR_FROM_BOTH, REPAIR_FROM_STORE };

/* Uploads a file again that is missing or changed under a path of the store, from the cache or from
 * another copy, with the next request. Sets *ino unless there is no such copy. */
struct error *publisher_repair(struct publisher *publisher, const char *path,
                               enum repair_source furthest, int64_t *ino);

/* Names what has expired in the attic and what was left in staging, by this writer or by any. */
struct error *publisher_find_garbage(struct publisher *publisher, bool any_writer,
                                     GPtrArray **garbage);
/* Removes a scratch entry from the store, and then forgets it: see journal/scratch.h. */
struct error *publisher_remove_scratch(struct publisher *publisher, const char *key);

/* Makes the next request sweep staging too, and free what has expired by this machine's clock
 * alone. */
void publisher_plan_sweep(struct publisher *publisher, bool any_writer);

/* Writes a checkpoint from the publisher's journal or a replayed one: a full one, or else the base
 * of the given commit. Fails with ERROR_UNPUBLISHED if the journal holds more than that. The next
 * request announces it, and deletes what it replaces. */
struct error *publisher_write_checkpoint(struct publisher *publisher, struct journal *source,
                                         int64_t base);

/* See struct fs_hooks. */
struct error *publisher_confirm_volume(struct publisher *publisher, bool recent);

struct publish_status {
    bool fenced, committing;
    bool refused;          /* the problem will not go away by itself */
    char *problem;         /* why the store cannot be reached or written, or NULL */
    int64_t problem_since; /* wall time */
    int64_t bytes_sent, steps_done, steps_total;
};

struct publish_status publisher_status(struct publisher *publisher);
