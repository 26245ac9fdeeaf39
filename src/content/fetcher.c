#include "content/fetcher.h"

#include "base/log.h"
#include "base/pool.h"
#include "base/scope.h"
#include "content/download.h"

#define PARALLEL_DOWNLOADS 4
/* An open-ended download holds a connection, so there are few, and each ends now and then. */
#define CONNECTIONS_PER_OPEN_ENDED 8
#define LONGEST_OPEN_ENDED 1024 /* blocks */
/* Of a file that is soon replaced, so much is downloaded without waiting for its reader. */
#define LARGEST_WHOLE (256 * MIB)
#define FIRST_WINDOW 4 /* blocks */

struct fetcher {
    struct pool *threads;
    atomic_uint open_ended;
};

struct fetcher *fetcher_new(const struct store *store)
{
    return NEW(struct fetcher, .threads = pool_new(store->connections));
}

void content_stop_fetching(struct content *content)
{
    g_clear_pointer(&content->fetcher->threads, pool_free);
}

static void run_download(void *argument)
{
    g_autofree struct download *download = argument;
    struct error *error = download_run(download);
    if (download->claim.last_end)
        download->cached.content->fetcher->open_ended--;
    blocks_end_claim(download->cached.blocks, &download->claim, error);
    cache_release(&download->cached);
}

static bool start(const struct cached *cached, struct claim claim, bool urgent)
{
    if (!blocks_claim(cached->blocks, &claim))
        return false;
    pool_submit(cached->content->fetcher->threads, run_download,
                NEW(struct download, cache_use_again(cached), claim), urgent);
    return true;
}

static void start_range(const struct cached *cached, int64_t first, int64_t count, bool urgent)
{
    g_autoptr(GBytes) sums = blocks_sums(cached->blocks);
    if (!sums && !store_has(cached->content->store, STORE_OBJECTS))
        count = MIN(count, MOST_HELD);
    start(cached, (struct claim){first, first + count, 0}, urgent);
}

static bool start_unless_many(const struct cached *cached, struct claim claim, unsigned most)
{
    struct fetcher *fetcher = cached->content->fetcher;
    if (fetcher->open_ended++ < most && start(cached, claim, true))
        return true;
    fetcher->open_ended--;
    return false;
}

/* For stores where ranges are costly. */
static bool start_open_ended(const struct cached *cached, int64_t first, int64_t end)
{
    const struct store *store = cached->content->store;
    return store_has(store, STORE_READS_TO_END) &&
           !blocks_know(cached->blocks, FACT_NO_SECOND_CONNECTION) &&
           start_unless_many(cached, (struct claim){first, end, first + LONGEST_OPEN_ENDED},
                             store->connections / CONNECTIONS_PER_OPEN_ENDED);
}

/* The window grows while reads go forward, and is fetched in a few ranges at once. */
static void read_ahead(const struct cached *cached, int64_t index, int64_t window)
{
    int64_t count = block_count(cached->size), end = MIN(index + window, count);
    int64_t range = MAX(window / PARALLEL_DOWNLOADS, 1);
    for (int64_t next = index; next < end; next++) {
        if (!blocks_is_absent(cached->blocks, next))
            continue;
        if (start_open_ended(cached, next, end))
            return;
        if (next + range <= end || end == count)
            start_range(cached, next, range, next == index);
    }
}

static struct error *read_in_block(const struct cached *cached, void *buffer, size_t size,
                                   int64_t offset)
{
    const struct content_options *options = &cached->content->options;
    int64_t index = offset / BLOCK_SIZE;
    int64_t most_ahead = CLAMP(options->cache_size / 4 / BLOCK_SIZE, 1, MOST_READ_AHEAD);
    read_ahead(cached, index, blocks_begin_read(cached->blocks, index, most_ahead));
    struct block_wait wait = {.patience = patience_begin(options->patience)};
    struct error *error;
    while (!(error = blocks_await(cached->blocks, cached->fd, index, &wait)) && wait.absent)
        start_range(cached, index, 1, true);
    error = error ?: blocks_read(cached->blocks, cached->fd, buffer, size, offset);
    blocks_end_read(cached->blocks, index);
    return error;
}

struct error *fetcher_read(struct content *content, const struct version *version, void *buffer,
                           size_t size, int64_t offset)
{
    g_auto(cached_t) cached = {0};
    TRY(cache_use(content->cache, version, &cached));
    for (size_t done = 0, length; done < size; done += length) {
        int64_t at = offset + (int64_t)done;
        length = MIN(size - done, (size_t)(BLOCK_SIZE - at % BLOCK_SIZE));
        TRY(read_in_block(&cached, (char *)buffer + done, length, at));
    }
    return NULL;
}

static struct error *locate(struct content *content, int64_t id, struct version *version,
                            enum content_location *location)
{
    struct journal *journal = content->journal;
    journal_enter_briefly(journal);
    bool published = version_get(journal, id, version) && version->home == HOME_STORE;
    int64_t small = small_size(journal, id);
    TRY(journal_leave(journal, NULL));
    bool spooled = spool_has(content->spool, id);
    int64_t cached = spooled ? version->size : cache_bytes(content->cache, id);
    *location = !published                                 ? CONTENT_MIXED
                : MAX(small, cached) >= version->size      ? CONTENT_CACHED
                : small || cached >= 0 || version->refused ? CONTENT_MIXED
                                                           : CONTENT_REMOTE;
    return NULL;
}

struct error *content_locate(struct content *content, int64_t id, enum content_location *location)
{
    return locate(content, id, &(struct version){0}, location);
}

void content_prefetch(struct content *content, int64_t id)
{
    struct version version;
    enum content_location location = CONTENT_MIXED;
    g_auto(cached_t) cached = {0};
    log_error(LOG_DEBUG, locate(content, id, &version, &location));
    if (location == CONTENT_REMOTE)
        log_error(LOG_DEBUG, cache_use(content->cache, &version, &cached));
    if (cached.file)
        start_range(&cached, 0, 1, false);
}

static bool fits_whole(const struct cached *cached)
{
    return cached->size <= MIN(LARGEST_WHOLE, cached->content->options.cache_size / 2);
}

/* A file that does not fit keeps its download only while the reader keeps up. */
static void start_stream(const struct cached *cached)
{
    int64_t count = block_count(cached->size);
    if (!fits_whole(cached)) {
        start_unless_many(cached, (struct claim){0, FIRST_WINDOW, count},
                          cached->content->store->connections / 2);
        return;
    }
    blocks_learn(cached->blocks, FACT_SOON_GONE);
    for (int64_t index = 0; index < count; index++)
        start(cached, (struct claim){index, count, 0}, true);
}

struct error *content_begin_reading(struct content *content, int64_t id, enum content_reach reach)
{
    struct version version = {0};
    enum content_location location;
    g_auto(cached_t) cached = {0};
    char byte;
    TRY(locate(content, id, &version, &location));
    if (location == CONTENT_CACHED)
        return NULL;
    if (reach != REACH_FIRST_BLOCK && version.size > BLOCK_SIZE && *version.sha256.hex &&
        !version.refused) {
        TRY(cache_use(content->cache, &version, &cached));
        start_stream(&cached);
    }
    int64_t end = cached.file && reach == REACH_WHOLE && fits_whole(&cached) ? version.size : 1;
    for (int64_t offset = 0; offset < end; offset += BLOCK_SIZE)
        TRY(content_read(content, id, &byte, 1, offset));
    return NULL;
}

/* Somebody may have begun to download it. That may fail by now, so it gets a file of its own. */
static struct error *claim_afresh(struct content *content, const struct version *version,
                                  struct cached *cached, struct claim *claim)
{
    for (int64_t count = block_count(version->size);; cache_release(cached)) {
        *cached = (struct cached){0};
        *claim = (struct claim){0, count, 0};
        cache_delete(content->cache, version->id);
        TRY(cache_use(content->cache, version, cached));
        if (blocks_claim(cached->blocks, claim))
            return NULL;
    }
}

static struct error *supply_block(const struct cached *cached, int64_t index, const char *bytes)
{
    g_autofree char *data =
        g_memdup2(bytes + index * BLOCK_SIZE, block_length(cached->size, index));
    blocks_begin_read(cached->blocks, index, 1);
    struct error *error = cache_put_block(cached->file, index, &data);
    blocks_end_read(cached->blocks, index);
    return error;
}

struct error *content_supply(struct content *content, int64_t id, GBytes *bytes)
{
    struct version version = {0};
    enum content_location location;
    g_auto(cached_t) cached = {0};
    struct claim claim;
    TRY(locate(content, id, &version, &location));
    if (location == CONTENT_CACHED || !version.size ||
        version.size != (int64_t)g_bytes_get_size(bytes))
        return NULL;
    TRY(claim_afresh(content, &version, &cached, &claim));
    struct error *error = NULL;
    while (claim.next < claim.end &&
           !(error = supply_block(&cached, claim.next, g_bytes_get_data(bytes, NULL))))
        claim.next++;
    blocks_end_claim(cached.blocks, &claim, NULL);
    return error;
}
