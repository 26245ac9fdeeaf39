#include "content/cache.h"

#include "base/log.h"
#include "base/scope.h"
#include "content/stager.h"

/* Each file takes memory, and time at start-up. */
#define MOST_FILES 50000
#define MOST_TRANSIENT 96 /* blocks */
#define ABANDONED_AFTER (2 * SECOND)

struct cache_file {
    struct cache *cache;
    int64_t id;
    int fd; /* open while it has users */
    unsigned users;
    int64_t bytes, last_used;
    bool deleted;
    GList link;
    struct blocks *blocks; /* NULL until it is read */
};

struct cache {
    struct content *content;
    struct folder folder;

    pthread_mutex_t lock;
    GHashTable *files;
    GQueue by_age;    /* least recently used first */
    GQueue transient; /* the files that may have blocks in memory */
};

static void file_free(struct cache_file *file)
{
    g_queue_remove(&file->cache->transient, file);
    blocks_free(file->blocks);
    g_free(file);
}

void cache_close(struct cache *cache)
{
    for (GList *link; (link = g_queue_pop_head_link(&cache->by_age));)
        file_free(link->data);
    g_hash_table_unref(cache->files);
    folder_close(&cache->folder);
    g_free(cache);
}

static struct cache_file *find(struct cache *cache, int64_t id)
{
    return g_hash_table_lookup(cache->files, &id);
}

static int64_t give_back(struct cache_file *file, int64_t bytes)
{
    bytes = MIN(bytes, file->bytes);
    file->bytes -= bytes;
    room_count(file->cache->content->room, ROOM_CACHE, -bytes);
    return bytes;
}

static void delete_file(struct cache_file *file)
{
    if (!file)
        return;
    struct cache *cache = file->cache;
    unlinkat(cache->folder.fd, file_name(file->id).text, 0);
    give_back(file, file->bytes);
    g_queue_unlink(&cache->by_age, &file->link);
    g_hash_table_remove(cache->files, &file->id);
    file->deleted = true;
    if (file->users == 0)
        file_free(file);
}

static struct cache_file *add_file(struct cache *cache, int64_t id, int64_t bytes)
{
    for (GList *link = cache->by_age.head; link && cache->by_age.length >= MOST_FILES;) {
        struct cache_file *oldest = link->data;
        link = link->next;
        if (oldest->users == 0)
            delete_file(oldest);
    }
    struct cache_file *file = g_new(struct cache_file, 1);
    *file = (struct cache_file){.cache = cache, .id = id, .bytes = bytes, .link.data = file};
    g_hash_table_insert(cache->files, &file->id, file);
    g_queue_push_tail_link(&cache->by_age, &file->link);
    room_count(cache->content->room, ROOM_CACHE, bytes);
    return file;
}

struct error *cache_open(struct content *content, struct cache **result)
{
    struct cache *cache = *result =
        NEW(struct cache, .content = content, .lock = PTHREAD_MUTEX_INITIALIZER,
            .files = g_hash_table_new(g_int64_hash, g_int64_equal));
    g_autoptr(GArray) entries = NULL;
    TRY(folder_open(journal_directory(content->journal), "cache", &cache->folder));
    TRY(folder_list(&cache->folder, &entries));
    journal_enter(content->journal);
    for (unsigned i = 0; i < entries->len; i++) {
        const struct folder_entry *entry = &g_array_index(entries, struct folder_entry, i);
        struct cache_file *file = add_file(cache, entry->id, entry->bytes);
        if (!version_get(content->journal, entry->id, &(struct version){0}) &&
            !journal_has_failed(content->journal))
            delete_file(file);
    }
    return journal_leave(content->journal, NULL);
}

void cache_take_from_spool(struct cache *cache, int64_t id)
{
    stager_abandon(cache->content->stager, id);
    LOCKED(&cache->lock);
    if (!spool_has(cache->content->spool, id))
        return;
    delete_file(find(cache, id));
    int64_t bytes = spool_remove(cache->content->spool, id, &cache->folder);
    if (bytes >= 0)
        add_file(cache, id, bytes);
}

void cache_delete(struct cache *cache, int64_t id)
{
    LOCKED(&cache->lock);
    delete_file(find(cache, id));
}

int64_t cache_bytes(struct cache *cache, int64_t id)
{
    LOCKED(&cache->lock);
    const struct cache_file *file = find(cache, id);
    return file ? file->bytes : -1;
}

static struct error *use_file(struct cache_file *file)
{
    if (file->users == 0)
        TRY(error_ignore(folder_open_file(&file->cache->folder, file->id, true, &file->fd),
                         ERROR_STORE_FULL));
    file->users++;
    file->last_used = clock_steady();
    g_queue_unlink(&file->cache->by_age, &file->link);
    g_queue_push_tail_link(&file->cache->by_age, &file->link);
    return NULL;
}

static void release_file(struct cache_file *file)
{
    if (--file->users > 0)
        return;
    scope_close(&file->fd);
    if (file->deleted)
        file_free(file);
}

/* Leaves *cached alone unless the version has been read before or it may `begin`. */
static struct error *use_version(struct cache *cache, const struct version *version, bool begin,
                                 GBytes *sums, struct cached *cached)
{
    LOCKED(&cache->lock);
    struct cache_file *file = find(cache, version->id);
    if (file && file->blocks && blocks_size(file->blocks) != version->size)
        delete_file(g_steal_pointer(&file)); /* the piece of a draft has grown */
    if (!begin && !(file && file->blocks))
        return NULL;
    file = file ?: add_file(cache, version->id, 0);
    TRY(use_file(file));
    if (!file->blocks)
        file->blocks = blocks_new(version->size, sums, file->bytes ? file->fd : -1);
    *cached =
        (struct cached){cache->content, version->id, version->size, file->blocks, file->fd, file};
    return NULL;
}

struct error *cache_use(struct cache *cache, const struct version *version, struct cached *cached)
{
    struct journal *journal = cache->content->journal;
    TRY(use_version(cache, version, false, NULL, cached));
    if (cached->file)
        return NULL;
    struct version current;
    journal_enter_briefly(journal);
    bool exists = version_get(journal, version->id, &current);
    g_autoptr(GBytes) sums = version_sums(journal, version->id);
    TRY(journal_leave(journal, NULL));
    if (!exists || current.size != version->size)
        return error_reclassify(error_plain(ERROR_VERSION_GONE), ERROR_RETRYABLE);
    if (spool_has(cache->content->spool, version->id)) {
        TRY(content_flush(cache->content));
        cache_take_from_spool(cache, version->id);
    }
    return use_version(cache, version, true, sums, cached);
}

struct cached cache_use_again(const struct cached *cached)
{
    LOCKED(&cached->file->cache->lock);
    cached->file->users++;
    return *cached;
}

void cache_release(struct cached *cached)
{
    if (!cached->file)
        return;
    LOCKED(&cached->file->cache->lock);
    release_file(cached->file);
}

static int64_t evict_blocks(struct cache_file *file, int64_t wanted, bool greedy)
{
    AUTO_ERROR *error = file->blocks ? use_file(file) : NULL;
    if (!file->blocks || error)
        return 0;
    int64_t freed = give_back(file, blocks_evict(file->blocks, file->fd, wanted, greedy));
    release_file(file);
    return freed;
}

/* A file that is being read loses single blocks; any other goes whole. */
static int64_t evict(struct cache *cache, int64_t wanted, bool greedy)
{
    int64_t freed = 0, recently = clock_steady() - SECOND;
    GList *link = cache->by_age.head;
    for (unsigned left = cache->by_age.length; link && left > 0 && freed < wanted; left--) {
        struct cache_file *file = link->data;
        link = link->next;
        bool being_read =
            file->blocks && blocks_size(file->blocks) > BLOCK_SIZE && file->last_used > recently;
        if (file->users > 0 || being_read) {
            freed += evict_blocks(file, wanted - freed, greedy);
        } else {
            freed += file->bytes;
            delete_file(file);
        }
    }
    return freed;
}

static enum room_answer evict_and_take(struct cache *cache, enum room_use use, int64_t bytes,
                                       bool greedy)
{
    LOCKED(&cache->lock);
    int64_t wanted = room_shortfall(cache->content->room, use, bytes);
    if (wanted > 0 && evict(cache, wanted, false) < wanted && greedy)
        evict(cache, wanted, true);
    return room_take(cache->content->room, use, bytes);
}

/* Small files that the store has are cached in the journal. */
static bool evict_small(struct cache *cache, int64_t wanted)
{
    journal_enter_briefly(cache->content->journal);
    int64_t freed = small_evict(cache->content->journal, wanted);
    struct error *error = journal_leave(cache->content->journal, NULL);
    freed = error ? 0 : freed;
    room_count(cache->content->room, ROOM_JOURNAL, -freed);
    log_error(LOG_WARNING, error);
    return freed > 0;
}

static int64_t free_in_journal(struct journal *journal)
{
    journal_enter_briefly(journal);
    int64_t bytes = journal_free_bytes(journal);
    log_error(LOG_WARNING, journal_leave(journal, NULL));
    return bytes;
}

/* Small files may be what has filled the disk. Evicting them takes room in SQLite's log, so none
 * goes where that would not help. */
static enum room_answer take_on_full_disk(struct cache *cache, enum room_use use, int64_t bytes)
{
    struct content *content = cache->content;
    int64_t wanted = room_wanted_in_journal(content->room, bytes);
    while (wanted > 0 && free_in_journal(content->journal) < wanted && evict_small(cache, MIB)) {
    }
    room_credit_journal(content->room, bytes, free_in_journal(content->journal));
    return room_take(content->room, use, bytes);
}

enum room_answer cache_make_room(struct cache *cache, enum room_use use, int64_t bytes, bool greedy)
{
    enum room_answer answer;
    do
        answer = evict_and_take(cache, use, bytes, greedy);
    while (answer == ROOM_OVER_LIMIT && evict_small(cache, MAX(bytes, MIB)));
    return answer == ROOM_DISK_FULL && greedy ? take_on_full_disk(cache, use, bytes) : answer;
}

void cache_trim(struct cache *cache)
{
    cache_make_room(cache, ROOM_CACHE, 0, false);
}

static bool evict_files(struct cache *cache, int64_t wanted)
{
    LOCKED(&cache->lock);
    return evict(cache, wanted, true) > 0;
}

bool cache_evict(struct cache *cache, int64_t wanted)
{
    return !room_is_guarded(cache->content->room) &&
           (evict_files(cache, wanted) || evict_small(cache, wanted));
}

static struct error *write_file(struct cache_file *file, const void *data, size_t size,
                                int64_t offset, bool greedy)
{
    if (file->fd < 0 ||
        cache_make_room(file->cache, ROOM_CACHE, (int64_t)size, greedy) != ROOM_FOUND)
        return error_new(ERROR_DISK_FULL, "there is no room in the cache");
    struct error *error = io_write_at(file->fd, data, size, offset);
    LOCKED(&file->cache->lock);
    file->bytes += (int64_t)size;
    if (error || file->deleted)
        give_back(file, (int64_t)size);
    return error_is(error, ERROR_STORE_FULL) ? error_recode(error, ERROR_DISK_FULL) : error;
}

/* Frees the memory of files that their readers have abandoned, and counts the rest. */
static int64_t count_transient(struct cache *cache)
{
    int64_t count = 0;
    for (GList *link = cache->transient.head; link;) {
        struct cache_file *file = link->data;
        link = link->next;
        if (file->users == 0 && clock_steady() - file->last_used > ABANDONED_AFTER)
            blocks_drop_transient(file->blocks);
        int64_t own = blocks_count_transient(file->blocks);
        if (own == 0)
            g_queue_remove(&cache->transient, file);
        count += own;
    }
    return count;
}

static bool evict_transient(struct cache *cache, bool greedy)
{
    for (const GList *link = cache->transient.head; link; link = link->next)
        if (blocks_evict_transient(((struct cache_file *)link->data)->blocks, greedy))
            return true;
    return false;
}

enum block_need { HAS_DISK, HAS_NO_DISK, HAS_READER };

/* Beyond the limit there is at most one block for each reader. */
static bool find_memory(struct cache *cache, enum block_need need)
{
    if (count_transient(cache) < MOST_TRANSIENT ||
        (need != HAS_DISK && evict_transient(cache, false)))
        return true;
    if (need == HAS_READER)
        evict_transient(cache, true);
    return need == HAS_READER;
}

static bool hold_transient(struct cache_file *file, int64_t index, char **data,
                           enum block_need need)
{
    struct cache *cache = file->cache;
    LOCKED(&cache->lock);
    if (!find_memory(cache, need))
        return false;
    if (!g_queue_find(&cache->transient, file))
        g_queue_push_tail(&cache->transient, file);
    blocks_add(file->blocks, index, g_steal_pointer(data));
    return true;
}

struct error *cache_put_block(struct cache_file *file, int64_t index, char **data)
{
    if (blocks_may_be_transient(file->blocks, index) && hold_transient(file, index, data, HAS_DISK))
        return NULL;
    size_t length = block_length(blocks_size(file->blocks), index);
    bool awaited = blocks_is_awaited(file->blocks, index);
    struct error *error = write_file(file, *data, length, index * BLOCK_SIZE, awaited);
    if (error_is(error, ERROR_DISK_FULL) &&
        hold_transient(file, index, data, awaited ? HAS_READER : HAS_NO_DISK))
        return error_ignore(error, ERROR_DISK_FULL);
    TRY(error);
    blocks_add(file->blocks, index, NULL);
    return NULL;
}

static struct cache_file *use_unread(struct cache *cache, int64_t id)
{
    LOCKED(&cache->lock);
    struct cache_file *file = find(cache, id) ?: add_file(cache, id, 0);
    AUTO_ERROR *error = file->blocks ? NULL : use_file(file);
    return file->blocks || error ? NULL : file;
}

/* Nothing evicts from the spool, and the store may refuse the file. */
static bool take_spare_spool(struct cache *cache, int64_t bytes)
{
    const struct content *content = cache->content;
    return room_used(content->room, ROOM_SPOOL) + bytes <= content->options.cache_size / 2 &&
           cache_make_room(cache, ROOM_SPOOL, bytes, false) == ROOM_FOUND;
}

/* A layer that has a spool file is completed there, since that file becomes its cache. */
void cache_prefill(struct cache *cache, int64_t id, const void *data, size_t size, int64_t offset)
{
    g_autoptr(spool_file_t) layer = NULL;
    AUTO_ERROR *error = spool_use(cache->content->spool, id, &layer);
    g_auto(cached_t) unread = {.file = error || layer ? NULL : use_unread(cache, id)};
    if (unread.file) {
        error = write_file(unread.file, data, size, offset, false);
    } else if (layer && take_spare_spool(cache, (int64_t)size)) {
        spool_charge(layer, (int64_t)size);
        error = spool_write(layer, data, size, offset);
    }
    log_error(LOG_DEBUG, g_steal_pointer(&error));
}
