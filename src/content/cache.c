/* Reads of versions that lie on the store, through the blocks that are cached.
 *
 * The journal knows nothing of the cache: a block on the disk counts only once it has matched its
 * checksum in this process, so no crash can leave the cache wrong. */
#include <errno.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "content/internal.h"

#define PARALLEL_FETCHES 4

void cached_free(struct cached *cached)
{
    if (!cached)
        return;
    g_bytes_unref(cached->sums);
    g_free(cached->blocks);
    hasher_free(cached->learning);
    error_free(cached->failure);
    g_free(cached);
}

static struct cached *cached_new(const struct blob *blob, int64_t size, GBytes *sums)
{
    struct cached *cached = g_new0(struct cached, 1);
    cached->size = size;
    cached->sums = sums;
    cached->blocks = g_new0(struct block, block_count(size));
    cached->learning = sums ? NULL : hasher_new(true);
    cached->last_block = -1;
    for (off_t at = 0;
         sums && blob->bytes && (at = lseek(blob->fd, at, SEEK_DATA)) >= 0 && at < size;
         at = (at / BLOCK_SIZE + 1) * BLOCK_SIZE)
        cached->blocks[at / BLOCK_SIZE].state = BLOCK_UNCHECKED;
    return cached;
}

/* With `loaded`, sums holds what the journal has. Gives no blob if the sums are needed first. */
static struct error *use_blob(struct content *content, const struct version *version, bool loaded,
                              GBytes *sums, struct blob **result)
{
    LOCKED(&content->lock);
    struct blob *blob = blob_find(content, version->id);
    if (blob && blob->cached && blob->cached->size != version->size) {
        blob_drop(content, blob); /* the piece of a draft has grown */
        blob = NULL;
    }
    if (!loaded && !(blob && blob->cached && blob->clean))
        return NULL;
    blob = blob ? blob : blob_add(content, version->id, true, 0);
    if (!blob->clean)
        blob_make_clean(content, blob);
    TRY(blob_use(content, blob, true));
    if (!blob->cached)
        blob->cached = cached_new(blob, version->size, sums ? g_bytes_ref(sums) : NULL);
    *result = blob;
    return NULL;
}

static bool is_in_spool(struct content *content, int64_t id)
{
    LOCKED(&content->lock);
    const struct blob *blob = blob_find(content, id);
    return blob && !blob->clean;
}

struct error *cache_open(struct content *content, const struct version *version, struct blob **blob)
{
    *blob = NULL;
    TRY(use_blob(content, version, false, NULL, blob));
    if (*blob)
        return NULL;
    struct version current;
    journal_enter(content->journal);
    bool exists = version_get(content->journal, version->id, &current);
    g_autoptr(GBytes) sums = version_sums(content->journal, version->id);
    TRY(journal_leave(content->journal, NULL));
    if (!exists || current.size != version->size)
        return error_reclassify(error_plain(ERROR_VERSION_GONE), ERROR_RETRYABLE);
    /* A spool file may turn into a cache only once no power cut can make it the sole copy again. */
    if (is_in_spool(content, version->id))
        TRY(content_flush(content));
    return use_blob(content, version, true, sums, blob);
}

/* The window doubles while reads go forward, and is fetched in a few ranges at once. The kernel's
 * own read-ahead may deliver neighbouring blocks out of order. */
static void read_ahead(struct content *content, struct blob *blob, int64_t block)
{
    struct cached *cached = blob->cached;
    int64_t step = block - cached->last_block;
    if (step <= 0 && step >= -2)
        return;
    int64_t most = CLAMP(content->options.cache_size / 4 / BLOCK_SIZE, 1, PASSING_WINDOW);
    bool forward = step > 0 && step <= 2 && block > 0;
    cached->window = forward ? MIN(MAX(4 * cached->window, 4), most) : 0;
    cached->last_block = block;
    if (cached->flow_end)
        pthread_cond_broadcast(&content->changed);
    if (cached->flow_end >= block && cached->flow_end <= block + most + 1)
        return;
    int64_t range = MAX(cached->window / PARALLEL_FETCHES, 1);
    int64_t end = MIN(block + cached->window, block_count(cached->size));
    for (int64_t next = block; next < end; next++) {
        if (cached->blocks[next].state != BLOCK_ABSENT)
            continue;
        if (cached->window > 0 && fetch_start_flow(content, blob, next))
            return;
        if (next + range <= end || end == block_count(cached->size))
            fetch_start(content, blob, next, range, next == block);
    }
}

static void check_block(struct content *content, struct blob *blob, int64_t index)
{
    struct cached *cached = blob->cached;
    size_t length = block_length(cached->size, index);
    cached->blocks[index].state = BLOCK_COMING;
    pthread_mutex_unlock(&content->lock);
    g_autofree char *data = g_malloc(length);
    AUTO_ERROR *error = io_read_at(blob->fd, data, length, index * BLOCK_SIZE);
    bool good = !error && block_matches(cached->sums, index, data, length);
    pthread_mutex_lock(&content->lock);
    cached->blocks[index].state = good ? BLOCK_FRESH : BLOCK_ABSENT;
    pthread_cond_broadcast(&content->changed);
}

/* The kernel repeats a failed read at once; that must not double the wait. */
static struct error *give_up(struct cached *cached, struct error *error)
{
    if (!error_is(error, ERROR_TIMED_OUT))
        return error;
    cached->given_up_until = clock_steady() + SECOND;
    if (cached->failure)
        return error_wrap(error, "%s", cached->failure->message);
    return error;
}

/* Decides on a fetch that failed while this reader waited. */
static struct error *after_failure(struct content *content, struct cached *cached,
                                   const struct patience *patience, unsigned attempt)
{
    if (!error_is(cached->failure, ERROR_RETRYABLE))
        return error_copy(cached->failure);
    pthread_mutex_unlock(&content->lock);
    struct error *error = patience_back_off(patience, attempt);
    pthread_mutex_lock(&content->lock);
    return error ? give_up(cached, error) : NULL;
}

static struct error *await_block(struct content *content, struct blob *blob, int64_t index)
{
    struct cached *cached = blob->cached;
    const struct block *block = &cached->blocks[index];
    struct patience patience = patience_begin(content->options.patience);
    unsigned failures = cached->failures, attempts = 0;
    while (block->state < BLOCK_FRESH) {
        patience.progress = MAX(patience.progress, cached->progress);
        if (block->state == BLOCK_UNCHECKED) {
            check_block(content, blob, index);
        } else if (clock_steady() < cached->given_up_until) {
            return error_new(ERROR_TIMED_OUT, "the store does not answer");
        } else if (block->state == BLOCK_COMING) {
            clock_wait(&content->changed, &content->lock, patience_next_check());
            struct error *error = block->state == BLOCK_COMING ? patience_check(&patience) : NULL;
            if (error)
                return give_up(cached, error);
        } else if (attempts > 0 && cached->failures != failures) {
            TRY(after_failure(content, cached, &patience, attempts - 1));
            failures = cached->failures;
        } else {
            failures = cached->failures;
            attempts++;
            fetch_start(content, blob, index, 1, true);
        }
    }
    return NULL;
}

static struct error *read_in_block(struct content *content, struct blob *blob, void *buffer,
                                   size_t size, int64_t offset)
{
    LOCKED(&content->lock);
    int64_t index = offset / BLOCK_SIZE;
    struct block *block = &blob->cached->blocks[index];
    block->readers++;
    read_ahead(content, blob, index);
    struct error *error = await_block(content, blob, index);
    if (!error) {
        if ((offset + size) % BLOCK_SIZE == 0 || offset + (int64_t)size == blob->cached->size)
            block->state = BLOCK_USED;
        const char *data = block->data;
        pthread_mutex_unlock(&content->lock);
        if (data)
            memcpy(buffer, data + offset % BLOCK_SIZE, size);
        else
            error = io_read_at(blob->fd, buffer, size, offset);
        pthread_mutex_lock(&content->lock);
    }
    block->readers--;
    passing_advance(content, blob);
    return error;
}

struct error *cache_read(struct content *content, const struct version *version, void *buffer,
                         size_t size, int64_t offset)
{
    struct blob *blob;
    TRY(cache_open(content, version, &blob));
    struct error *error = NULL;
    for (size_t done = 0, length; done < size && !error; done += length) {
        int64_t at = offset + (int64_t)done;
        length = MIN(size - done, (size_t)(BLOCK_SIZE - at % BLOCK_SIZE));
        error = read_in_block(content, blob, (char *)buffer + done, length, at);
    }
    LOCKED(&content->lock);
    blob_release(content, blob);
    return error;
}

static bool lies_only_on_store(struct content *content, int64_t id, struct version *version)
{
    journal_enter(content->journal);
    bool remote = version_get(content->journal, id, version) && version->home == HOME_STORE &&
                  version->size > 0 && !version->refused && !small_size(content->journal, id);
    AUTO_ERROR *error = journal_leave(content->journal, NULL);
    LOCKED(&content->lock);
    return remote && !error && !blob_find(content, id);
}

bool content_is_remote(struct content *content, int64_t id)
{
    struct version version;
    return lies_only_on_store(content, id, &version);
}

bool content_is_cached(struct content *content, int64_t id)
{
    struct version version;
    journal_enter(content->journal);
    bool published = version_get(content->journal, id, &version) && version.home == HOME_STORE;
    int64_t small = small_size(content->journal, id);
    AUTO_ERROR *error = journal_leave(content->journal, NULL);
    LOCKED(&content->lock);
    const struct blob *blob = blob_find(content, id);
    return published && !error && MAX(small, blob ? blob->bytes : 0) >= version.size;
}

int64_t content_prefetch(struct content *content, int64_t id, int64_t most)
{
    struct version version;
    struct blob *blob = NULL;
    if (!lies_only_on_store(content, id, &version))
        return 0;
    log_error(LOG_DEBUG, cache_open(content, &version, &blob));
    if (!blob)
        return 0;
    LOCKED(&content->lock);
    int64_t blocks = fetch_start(content, blob, 0, block_count(most), false);
    blob_release(content, blob);
    return MIN(version.size, blocks * BLOCK_SIZE);
}
