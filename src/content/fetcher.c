#include "content/fetcher.h"

#include "base/log.h"
#include "base/pool.h"
#include "content/download.h"
#include "content/stager.h"

#define PARALLEL_DOWNLOADS 4
/* An open-ended download holds a connection, so there are few, and each ends now and then. */
#define CONNECTIONS_PER_OPEN_ENDED 8
#define LONGEST_OPEN_ENDED 1024 /* blocks */

struct fetcher {
    struct content *content;
    struct store *store;
    struct pool *threads;
    atomic_uint open_ended;
};

struct reader {
    struct fetcher *fetcher;
    int64_t version;
    struct cache_file *file;
};

struct job {
    struct reader reader;
    struct claim claim;
    bool urgent;
};

struct fetcher *fetcher_new(struct content *content)
{
    struct store *store = content_store(content);
    struct fetcher *fetcher = g_new(struct fetcher, 1);
    *fetcher = (struct fetcher){content, store, pool_new(store->connections), 0};
    return fetcher;
}

void fetcher_free(struct fetcher *fetcher)
{
    pool_free(fetcher->threads);
    g_free(fetcher);
}

static void run_job(void *argument)
{
    g_autofree struct job *job = argument;
    struct fetcher *fetcher = job->reader.fetcher;
    g_autoptr(cache_file_t) file = job->reader.file;
    struct error *error =
        download_claim(fetcher->content, job->reader.version, file, &job->claim, job->urgent);
    if (job->claim.last_end)
        fetcher->open_ended--;
    blocks_end_claim(cache_blocks(file), &job->claim, error);
}

/* Returns how many blocks it has claimed. */
static int64_t start_job(const struct reader *reader, struct claim claim, bool urgent)
{
    if (!blocks_claim(cache_blocks(reader->file), &claim))
        return 0;
    struct job job = {*reader, claim, urgent};
    cache_use_again(reader->file);
    pool_submit(reader->fetcher->threads, run_job, g_memdup2(&job, sizeof job), urgent);
    return claim.end - claim.next;
}

static int64_t start_range(const struct reader *reader, int64_t first, int64_t count, bool urgent)
{
    g_autoptr(GBytes) sums = blocks_sums(cache_blocks(reader->file));
    if (!sums && !store_has(reader->fetcher->store, STORE_OBJECTS))
        count = MIN(count, MOST_HELD);
    return start_job(reader, (struct claim){first, first + count, 0}, urgent);
}

/* For stores where ranges are costly. */
static bool start_open_ended(const struct reader *reader, int64_t first, int64_t end)
{
    struct fetcher *fetcher = reader->fetcher;
    if (!store_has(fetcher->store, STORE_READS_TO_END) ||
        blocks_know(cache_blocks(reader->file), FACT_NO_SECOND_CONNECTION))
        return false;
    if (fetcher->open_ended++ < fetcher->store->connections / CONNECTIONS_PER_OPEN_ENDED &&
        start_job(reader, (struct claim){first, end, first + LONGEST_OPEN_ENDED}, true))
        return true;
    fetcher->open_ended--;
    return false;
}

/* The window grows while reads go forward, and is fetched in a few ranges at once. */
static void read_ahead(const struct reader *reader, int64_t index, int64_t window)
{
    struct blocks *blocks = cache_blocks(reader->file);
    int64_t count = block_count(blocks_size(blocks)), end = MIN(index + window, count);
    int64_t range = MAX(window / PARALLEL_DOWNLOADS, 1);
    for (int64_t next = index; next < end; next++) {
        if (!blocks_is_absent(blocks, next))
            continue;
        if (start_open_ended(reader, next, end))
            return;
        if (next + range <= end || end == count)
            start_range(reader, next, range, next == index);
    }
}

static struct error *read_in_block(const struct reader *reader, void *buffer, size_t size,
                                   int64_t offset)
{
    const struct content_options *options = content_options(reader->fetcher->content);
    struct blocks *blocks = cache_blocks(reader->file);
    int fd = cache_fd(reader->file);
    int64_t index = offset / BLOCK_SIZE;
    int64_t most_ahead = CLAMP(options->cache_size / 4 / BLOCK_SIZE, 1, MOST_READ_AHEAD);
    read_ahead(reader, index, blocks_begin_read(blocks, index, most_ahead));
    struct block_wait wait = {.patience = patience_begin(options->patience)};
    struct error *error;
    while (!(error = blocks_await(blocks, fd, index, &wait)) && wait.absent)
        start_range(reader, index, 1, true);
    error = error ?: blocks_read(blocks, fd, buffer, size, offset);
    blocks_end_read(blocks, index);
    return error;
}

static struct error *use_file(struct content *content, const struct version *version,
                              struct cache_file **file)
{
    struct journal *journal = content_journal(content);
    struct cache *cache = content_cache(content);
    TRY(cache_use_known(cache, version, file));
    if (*file)
        return NULL;
    struct version current;
    journal_enter_briefly(journal);
    bool exists = version_get(journal, version->id, &current);
    g_autoptr(GBytes) sums = version_sums(journal, version->id);
    TRY(journal_leave(journal, NULL));
    if (!exists || current.size != version->size)
        return error_reclassify(error_plain(ERROR_VERSION_GONE), ERROR_RETRYABLE);
    if (spool_has(content_spool(content), version->id)) {
        TRY(content_flush(content));
        stager_abandon(content_stager(content), version->id);
        cache_take_from_spool(cache, version->id);
    }
    return cache_use(cache, version, sums, file);
}

struct error *fetcher_read(struct fetcher *fetcher, const struct version *version, void *buffer,
                           size_t size, int64_t offset)
{
    g_autoptr(cache_file_t) file = NULL;
    TRY(use_file(fetcher->content, version, &file));
    struct reader reader = {fetcher, version->id, file};
    for (size_t done = 0, length; done < size; done += length) {
        int64_t at = offset + (int64_t)done;
        length = MIN(size - done, (size_t)(BLOCK_SIZE - at % BLOCK_SIZE));
        TRY(read_in_block(&reader, (char *)buffer + done, length, at));
    }
    return NULL;
}

static struct error *locate(struct content *content, int64_t id, struct version *version,
                            enum content_location *location)
{
    struct journal *journal = content_journal(content);
    journal_enter_briefly(journal);
    bool published = version_get(journal, id, version) && version->home == HOME_STORE;
    int64_t small = small_size(journal, id);
    TRY(journal_leave(journal, NULL));
    bool spooled = spool_has(content_spool(content), id);
    int64_t cached = spooled ? version->size : cache_bytes(content_cache(content), id);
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

int64_t content_prefetch(struct content *content, int64_t id, int64_t most)
{
    struct version version;
    enum content_location location = CONTENT_MIXED;
    g_autoptr(cache_file_t) file = NULL;
    log_error(LOG_DEBUG, locate(content, id, &version, &location));
    if (location == CONTENT_REMOTE)
        log_error(LOG_DEBUG, use_file(content, &version, &file));
    if (!file)
        return 0;
    struct reader reader = {content_fetcher(content), id, file};
    return MIN(version.size, start_range(&reader, 0, block_count(most), false) * BLOCK_SIZE);
}
