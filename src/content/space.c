/* Keeps local content within cache_size, and the disk from filling up under the journal. */
#include <fcntl.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "content/internal.h"

/* Left free for the journal, which must be able to publish and delete on a full disk. */
#define DISK_RESERVE (24 * MIB)

static int64_t total(const struct content *content)
{
    return content->clean_bytes + content->unclean_bytes + content->small_bytes;
}

static int64_t missing_on_disk(struct content *content, int64_t bytes)
{
    struct statvfs disk;
    if (content->disk_room >= bytes || fstatvfs(content->spool_fd, &disk))
        return 0;
    int64_t reserve = MIN(DISK_RESERVE, (int64_t)(disk.f_blocks * disk.f_frsize) / 4);
    int64_t room = (int64_t)(disk.f_bavail * disk.f_frsize) - reserve;
    content->disk_room = MIN(room, MAX(bytes, 4 * MIB));
    return MAX(bytes - room, 0);
}

static int64_t evict_blocks(struct content *content, struct blob *blob, int64_t wanted, bool greedy)
{
    struct cached *cached = blob->cached;
    int64_t before = blob->bytes;
    if (!cached || error_ignore(blob_use(content, blob, false), ERROR_DAMAGED))
        return 0;
    for (int64_t i = 0; i < block_count(cached->size) && before - blob->bytes < wanted; i++) {
        struct block *block = &cached->blocks[i];
        bool spare = block->state == BLOCK_USED || block->state == BLOCK_UNCHECKED ||
                     (block->state == BLOCK_FRESH && greedy);
        if (!spare || block->readers || block->data ||
            fallocate(blob->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, i * BLOCK_SIZE,
                      BLOCK_SIZE))
            continue;
        block->state = BLOCK_ABSENT;
        blob->evictions++;
        blob_count(content, blob, -(int64_t)block_length(cached->size, i));
    }
    int64_t freed = before - blob->bytes;
    blob_release(content, blob);
    return freed;
}

/* A file that is being read loses single blocks; any other goes whole. */
static int64_t evict(struct content *content, int64_t wanted, bool greedy)
{
    int64_t freed = 0, recently = clock_steady() - SECOND;
    GList *link = content->clean.head;
    for (unsigned left = content->clean.length; link && left > 0 && freed < wanted; left--) {
        struct blob *blob = link->data;
        link = link->next;
        bool being_read =
            blob->cached && blob->cached->size > BLOCK_SIZE && blob->last_used > recently;
        if (blob->users > 0 || being_read) {
            freed += evict_blocks(content, blob, wanted - freed, greedy);
        } else {
            freed += blob->bytes;
            blob_drop(content, blob);
        }
    }
    return freed;
}

static enum room try_take(struct content *content, struct blob *blob, int64_t bytes, bool greedy)
{
    LOCKED(&content->lock);
    /* Writers leave a share of the limit to readers, who cannot wait for the store to catch up. */
    int64_t limit = content->options.cache_size;
    int64_t share = blob->clean ? 0 : MAX(limit / 8, 2 * BLOCK_SIZE);
    limit *= content->guards ? 2 : 1;
    if (!blob->clean && content->unclean_bytes + content->small_bytes + bytes > limit - share)
        return ROOM_OVER_LIMIT;
    int64_t for_disk = content->guards ? 0 : missing_on_disk(content, bytes);
    int64_t wanted = MAX(total(content) + bytes - limit, for_disk);
    if (wanted > 0 && evict(content, wanted, false) < wanted && greedy)
        evict(content, wanted, true);
    if (total(content) + bytes > limit)
        return ROOM_OVER_LIMIT;
    if (missing_on_disk(content, bytes) > (blob->clean ? DISK_RESERVE / 4 : 0))
        return ROOM_DISK_FULL;
    content->disk_room -= bytes;
    blob_count(content, blob, bytes);
    return ROOM_FOUND;
}

static bool evict_small(struct content *content, int64_t wanted)
{
    journal_enter(content->journal);
    int64_t freed = small_evict(content->journal, wanted);
    struct error *error = journal_leave(content->journal, NULL);
    LOCKED(&content->lock);
    content->small_bytes -= error ? 0 : freed;
    log_error(LOG_WARNING, error);
    return freed > 0 && !error;
}

enum room space_take(struct content *content, struct blob *blob, int64_t bytes, bool greedy)
{
    enum room room;
    do
        room = try_take(content, blob, bytes, greedy);
    while (room == ROOM_OVER_LIMIT && evict_small(content, MAX(bytes, MIB)));
    return room;
}

void content_guard_cache(struct content *content, bool guard)
{
    LOCKED(&content->lock);
    content->guards += guard ? 1 : -1;
}

struct content_usage content_usage(struct content *content)
{
    LOCKED(&content->lock);
    return (struct content_usage){total(content), content->unclean_bytes,
                                  content->options.cache_size};
}
