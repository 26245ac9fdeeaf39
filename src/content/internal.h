/* Shared by the files of this directory. Locks are taken in this order: a draft's, the journal's,
 * the content's. */
#pragma once

#include "base/patience.h"
#include "base/pool.h"
#include "content/content.h"
#include "content/hasher.h"
#include "content/layout.h"

enum block_state {
    BLOCK_ABSENT,
    BLOCK_UNCHECKED, /* left on the disk by a writer or an earlier mount */
    BLOCK_COMING,    /* being fetched or checked */
    BLOCK_FRESH,     /* checked, and not read yet */
    BLOCK_USED,
};

struct block {
    uint8_t state;
    uint16_t readers;
    uint32_t reached; /* how far any download of it has got; only going further is progress */
    char *data;       /* its bytes, if it only passes through memory: see passing.c */
};

/* What a blob needs to serve as the cache of a version on the store. */
struct cached {
    int64_t size;
    GBytes *sums; /* NULL for a file that was found on the store and never read whole */
    struct block *blocks;
    struct hasher *learning; /* for such a file */
    bool hashing;
    int64_t hashed;             /* blocks */
    int64_t last_block, window; /* of read-ahead */
    int64_t flow_end;           /* how far a fetch that flows has got with its claims, or 0 */
    atomic_llong progress;      /* the steady time at which bytes last arrived */
    struct error *failure;      /* of the latest fetch that failed */
    unsigned failures;
    int64_t given_up_until;
    atomic_bool damage_reported;
    atomic_bool rested, cannot_flow;    /* of a file without checksums: see steady.h and fetch.c */
    int64_t first_passing, end_passing; /* no block outside of these has `data` */
    int64_t passed;                     /* the blocks before this have had their one pass */
};

/* A file in the spool directory, named after its version. Bytes lie at their own offsets. */
struct blob {
    int64_t id;
    int fd; /* open while it has users */
    unsigned users;
    int64_t bytes; /* counted against the limit */
    bool clean;    /* the store has it all, so it may be evicted */
    bool dropped;
    unsigned evictions;
    int64_t last_used;
    GList link; /* in `clean` or `unclean` */
    struct cached *cached;
    struct slot *slot;     /* its file is a borrowed one: see slots.c */
    struct stream *stream; /* its beginning is on the way to the store */
};

struct content {
    struct journal *journal;
    struct store *store;
    struct content_options options;
    struct content_hooks hooks;
    int spool_fd;
    struct pool *fetchers, *hashers;
    atomic_bool may_spill;
    atomic_llong progress; /* the steady time at which publishing last got on */
    atomic_uint damaged_spills;

    /* Under the journal's lock. */
    GHashTable *layouts;
    int64_t layouts_epoch;
    GPtrArray *expected_steps;
    pthread_t keeper;
    pthread_cond_t keeper_wake;
    bool keeper_runs;

    /* Under `lock`. */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* a block arrived or failed, or room was made */
    GHashTable *blobs;
    GQueue clean, unclean; /* least recently used first */
    GQueue drafts;
    GQueue passing; /* the blobs that may have blocks in memory */
    int64_t passing_blocks;
    GQueue free_slots;
    unsigned slot_count, streams_running, flows;
    bool cannot_stream, closing;
    int guards; /* see content_guard_cache */
    int64_t clean_bytes, unclean_bytes, small_bytes;
    int64_t disk_room; /* what may be written before the disk's free space is looked at again */

    /* Under `flush_lock`. */
    pthread_mutex_t flush_lock;
    atomic_llong flushes_begun;
    int64_t flushes_done;
    struct error *flush_failure;
};

/* blob.c. These need the content's lock. */
struct blob *blob_find(struct content *content, int64_t id);
struct blob *blob_add(struct content *content, int64_t id, bool clean, int64_t bytes);
struct error *blob_use(struct content *content, struct blob *blob, bool create);
void blob_release(struct content *content, struct blob *blob);
void blob_count(struct content *content, struct blob *blob, int64_t bytes);
void blob_make_clean(struct content *content, struct blob *blob);
/* Deletes its file. Users keep their descriptor. */
void blob_drop(struct content *content, struct blob *blob);

struct blob_name {
    char text[24];
};
struct blob_name blob_name(int64_t id);

static inline size_t block_length(int64_t size, int64_t block)
{
    return MIN(BLOCK_SIZE, size - block * BLOCK_SIZE);
}

/* slots.c. The first two need the content's lock. slot_lend is a first use, unless none is free. */
bool slot_lend(struct content *content, struct blob *blob);
void slot_take_back(struct content *content, struct blob *blob);
/* After each write: notes how many bytes of the file are the blob's. */
struct error *slot_note_size(const struct blob *blob, int64_t size);
/* Turns it into a file of the blob's own. */
struct error *slot_give_away(struct content *content, struct blob *blob, int64_t size);
/* At start-up: does so for the drafts that were interrupted in one. */
void slots_recover(struct content *content);
void slots_close(struct content *content);

#define STREAM_STEP (8 * MIB)

/* stream.c. These need the content's lock. The first says that so many bytes of a spool file will
 * not change; if they do after all, or are no longer needed, the stream is to be abandoned. */
void stream_offer(struct content *content, struct blob *blob, int64_t size);
void stream_abandon(struct content *content, struct blob *blob);

/* What a stream has put on the store. */
struct streamed {
    int64_t id; /* unused otherwise, so it can be the piece's version */
    struct place place;
    struct hasher *hasher;
};
/* Ends the stream. Returns false if nothing came of it. Takes the lock itself. */
bool stream_finish(struct content *content, int64_t blob, struct streamed *streamed);
void streamed_clear(struct streamed *streamed);

/* spill.c. With the journal's lock. */
char *piece_key(struct journal *journal, int64_t id);

/* space.c. Counts bytes against a blob if room can be made by eviction. `greedy` also evicts what
 * was fetched ahead and not read yet. Takes the locks itself. */
enum room { ROOM_FOUND, ROOM_OVER_LIMIT, ROOM_DISK_FULL };
enum room space_take(struct content *content, struct blob *blob, int64_t bytes, bool greedy);

/* cache.c. Reads a version that the store has. */
struct error *cache_read(struct content *content, const struct version *version, void *buffer,
                         size_t size, int64_t offset);
void cached_free(struct cached *cached);
/* Makes a use of the version's blob, ready for caching. Takes the locks itself. */
struct error *cache_open(struct content *content, const struct version *version,
                         struct blob **blob);

/* passing.c. These need the content's lock. The first takes a checked block's buffer if that is to
 * stay in memory, and returns whether it has. */
bool passing_take(struct content *content, struct blob *blob, int64_t index, char *data);
/* Frees the blocks that reading and hashing have left behind. */
void passing_advance(struct content *content, struct blob *blob);
/* For a blob that has no users. */
void passing_end(struct content *content, struct blob *blob);

/* The most blocks that are fetched ahead. A file passes once it has got this far. */
#define PASSING_WINDOW 64

/* fetch.c. Fetches absent blocks from `first` on, at most `count`, and returns how many. An urgent
 * fetch has a reader waiting. Needs the content's lock. */
int64_t fetch_start(struct content *content, struct blob *blob, int64_t first, int64_t count,
                    bool urgent);

/* Where ranges are costly: starts one download from `first` on, which goes on for as long as the
 * reader keeps up with it. Returns false if it may not. Needs the content's lock. */
bool fetch_start_flow(struct content *content, struct blob *blob, int64_t first);

/* flush.c */
void keeper_start(struct content *content);
void keeper_stop(struct content *content);
struct error *spool_flush_file(struct content *content, int fd);

/* recover.c */
struct error *content_recover(struct content *content);
