/* The cache: a sparse file for each version that the store has and that was read or written here.
 * Any of it may be deleted at any time, and the journal knows nothing of it. It makes room for
 * everybody, by eviction.
 *
 * Any thread calls it, without the journal's lock. Its lock comes before those of the spool, the
 * room and the blocks. */
#pragma once

#include "content/blocks.h"
#include "content/spool.h"

/* Close it even after a failure. */
struct error *cache_open(struct content *content, struct cache **cache);
void cache_close(struct cache *cache);

/* Takes over the spool's file, if there is one. The journal must have reached the disk since it
 * noted that the store has the version. */
void cache_take_from_spool(struct cache *cache, int64_t id);
/* Users of the file keep their descriptor. */
void cache_delete(struct cache *cache, int64_t id);
/* How much it has of a version, or -1 if it has no file. */
int64_t cache_bytes(struct cache *cache, int64_t id);

/* Takes room if eviction can make it. `greedy` also evicts what was fetched ahead and not read. */
enum room_answer cache_make_room(struct cache *cache, enum room_use use, int64_t bytes,
                                 bool greedy);

/* Evicts what is beyond the limit, as after a mount with a smaller one, or in the disk's margin. */
void cache_trim(struct cache *cache);
/* Evicts so much for the journal's sake. Returns false if there is nothing left. */
bool cache_evict(struct cache *cache, int64_t wanted);

/* One use of a version's file, during which none of this changes. */
struct cached {
    struct content *content;
    int64_t version, size;
    struct blocks *blocks;
    int fd;                  /* -1 if the disk is too full even for an empty file */
    struct cache_file *file; /* NULL before the use begins */
};

struct error *cache_use(struct cache *cache, const struct version *version, struct cached *cached);
struct cached cache_use_again(const struct cached *cached);
void cache_release(struct cached *cached);
typedef struct cached cached_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(cached_t, cache_release)

/* Adds a checked block that the caller has claimed. It may take *data, and leave NULL. A block that
 * a reader waits for needs no room. */
struct error *cache_put_block(struct cache_file *file, int64_t index, char **data);

/* Keeps bytes of a version that is about to be published, if there is room, so that they need not
 * be downloaded afterwards. They are checked before they are used. */
void cache_prefill(struct cache *cache, int64_t id, const void *data, size_t size, int64_t offset);
