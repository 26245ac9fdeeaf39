#include "content/stager.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/pool.h"
#include "base/scope.h"

/* The other connections are left to commits and readers. */
#define MOST_RUNNING 4

enum stream_state {
    STREAM_OPEN,
    STREAM_FAILED,
    STREAM_TAKEN,     /* it stops after the running request */
    STREAM_ABANDONED, /* it stops at once */
};

struct stream {
    struct stager *stager;
    int64_t id;
    _Atomic enum stream_state state;
    bool running;
    int64_t offered;
    /* These belong to its thread while it runs. */
    struct spool_file *file;
    struct piece sent;
};

struct stager {
    struct content *content;
    struct store *store;
    struct pool *threads;

    pthread_mutex_t lock;
    pthread_cond_t stopped; /* a stream has */
    GHashTable *streams;    /* those that are open or have failed */
    unsigned running;
    bool cannot_append;
};

void piece_clear(struct piece *piece)
{
    g_free(piece->key);
    hasher_free(piece->hasher);
}

static void stream_free(void *stream)
{
    piece_clear(&((struct stream *)stream)->sent);
    g_free(stream);
}

struct stager *stager_new(struct content *content)
{
    return NEW(struct stager, .content = content, .store = content->store,
               .threads = pool_new(content->store->connections), .lock = PTHREAD_MUTEX_INITIALIZER,
               .stopped = PTHREAD_COND_INITIALIZER,
               .streams = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, stream_free));
}

void stager_free(struct stager *stager)
{
    pool_free(stager->threads);
    g_hash_table_unref(stager->streams);
    g_free(stager);
}

struct pool *stager_threads(const struct stager *stager)
{
    return stager->threads;
}

void piece_name(struct journal *journal, struct piece *piece)
{
    g_autofree char *writer = setting_text(journal, "writer");
    piece->id = piece->id ?: journal_new_id(journal);
    piece->key = g_strdup_printf(STORE_STAGE "/%s-piece-%" PRId64, writer, piece->id);
}

/* Bytes are hashed as they first go out, so the sums are of what the store has got. */
static struct error *read_and_hash(void *context, void *buffer, size_t size, int64_t offset)
{
    struct stream *stream = context;
    struct store *store = stream->stager->store;
    offset += stream->sent.stored.size;
    if (stream->state == STREAM_ABANDONED || offset != hasher_size(stream->sent.hasher))
        return error_plain(ERROR_CANCELLED);
    TRY(spool_read(stream->file, buffer, size, offset));
    hasher_add(stream->sent.hasher, buffer, size);
    pace_wait(&store->uploads, (int64_t)size, &store->cancelled);
    content_note_progress(stream->stager->content);
    return NULL;
}

static struct error *name_stream(struct stream *stream)
{
    struct journal *journal = stream->stager->content->journal;
    TRY(store_try(stream->stager->store, STORE_APPENDS));
    if (!store_has(stream->stager->store, STORE_APPENDS))
        return error_new(ERROR_UNSUPPORTED, "the store cannot append");
    journal_enter(journal);
    piece_name(journal, &stream->sent);
    struct error *error = journal_leave(journal, NULL);
    if (error) /* another piece may get that name */
        g_clear_pointer(&stream->sent.key, g_free);
    return error;
}

static struct error *send_up_to(struct stream *stream, int64_t end)
{
    struct store *store = stream->stager->store;
    struct piece *sent = &stream->sent;
    struct store_source source = {
        .read = read_and_hash, .context = stream, .size = end - sent->stored.size};
    struct store_item stored;
    if (!sent->key)
        TRY(name_stream(stream));
    TRY(sent->stored.size ? store->ops->append(store, sent->key, &source, &stored)
                          : store->ops->put(store, sent->key, &source, NULL, &stored));
    if (stored.size != end || hasher_size(sent->hasher) != end)
        return error_new(ERROR_RETRYABLE, "the store kept only a part of %s", sent->key);
    sent->stored = stored;
    return NULL;
}

static void remove_file(struct stream *stream)
{
    struct store *store = stream->stager->store;
    g_autofree char *key = g_steal_pointer(&stream->sent.key);
    if (key && remote_holds_claim(stream->stager->content->remote))
        log_error(LOG_DEBUG, store->ops->remove(store, key));
}

static void discard(void *stream)
{
    remove_file(stream);
    stream_free(stream);
}

/* Gives up the lock meanwhile. */
static void send_offered(struct stream *stream)
{
    struct stager *stager = stream->stager;
    /* Every stream that counts has been appended to while the spool still had all of it. */
    int64_t end = stream->sent.stored.size ? stream->offered : STREAM_STEP / 2;
    pthread_mutex_unlock(&stager->lock);
    struct error *error = send_up_to(stream, end);
    if (error) /* at once, as it may be what has filled the store */
        remove_file(stream);
    pthread_mutex_lock(&stager->lock);
    if (error && stream->state != STREAM_ABANDONED)
        stream->state = STREAM_FAILED;
    /* The server takes uploads but will not append. */
    stager->cannot_append |= error_is(error, ERROR_PERMANENT) && stream->sent.stored.size > 0 &&
                             !error_is(error, ERROR_STORE_FULL) &&
                             !error_is(error, ERROR_CANCELLED);
    log_error(LOG_DEBUG, error);
}

static void run_stream(void *argument)
{
    struct stream *stream = argument;
    struct stager *stager = stream->stager;
    pthread_mutex_lock(&stager->lock);
    while (stream->state == STREAM_OPEN && stream->sent.stored.size < stream->offered &&
           remote_holds_claim(stager->content->remote))
        send_offered(stream);
    G_GNUC_UNUSED g_autoptr(spool_file_t) file = g_steal_pointer(&stream->file);
    bool abandoned = stream->state == STREAM_ABANDONED;
    stream->running = false;
    stager->running--;
    pthread_cond_broadcast(&stager->stopped);
    pthread_mutex_unlock(&stager->lock);
    if (abandoned)
        discard(stream);
}

static struct spool_file *use_file(const struct stager *stager, int64_t id)
{
    struct spool_file *file = NULL;
    log_error(LOG_DEBUG, spool_use(stager->content->spool, id, &file));
    return file;
}

struct write_behind {
    struct spool_file *file;
    int64_t end;
};

static void write_behind(void *argument)
{
    g_autofree struct write_behind *job = argument;
    spool_write_behind(job->file, job->end - STREAM_STEP, STREAM_STEP);
    spool_release(job->file);
}

void stager_offer(struct stager *stager, int64_t id, int64_t size)
{
    struct write_behind job = {use_file(stager, id), size};
    if (job.file)
        pool_submit(stager->threads, write_behind, g_memdup2(&job, sizeof job), false);
    if (!remote_holds_claim(stager->content->remote) ||
        !store_has(stager->store, STORE_DIRECTORIES) ||
        store_disproved(stager->store, STORE_APPENDS))
        return;
    LOCKED(&stager->lock);
    if (stager->cannot_append)
        return;
    struct stream *stream = g_hash_table_lookup(stager->streams, &id);
    if (!stream) {
        stream = NEW(struct stream, .stager = stager, .id = id, .sent.hasher = hasher_new(false));
        g_hash_table_insert(stager->streams, &stream->id, stream);
    }
    stream->offered = size;
    if (stream->running || stream->state != STREAM_OPEN ||
        stager->running >= MIN(MOST_RUNNING, stager->store->connections / 2) ||
        !(stream->file = use_file(stager, id)))
        return;
    stream->running = true;
    stager->running++;
    pool_submit(stager->threads, run_stream, stream, false);
}

void stager_abandon(struct stager *stager, int64_t id)
{
    LOCKED(&stager->lock);
    struct stream *stream;
    if (!g_hash_table_steal_extended(stager->streams, &id, NULL, (void **)&stream))
        return;
    stream->state = STREAM_ABANDONED;
    if (!stream->running)
        pool_submit(stager->threads, discard, stream, false);
}

bool stager_take(struct stager *stager, int64_t id, struct piece *streamed)
{
    LOCKED(&stager->lock);
    struct stream *stream;
    if (!g_hash_table_steal_extended(stager->streams, &id, NULL, (void **)&stream))
        return false;
    if (stream->state == STREAM_OPEN)
        stream->state = STREAM_TAKEN;
    while (stream->running)
        clock_wait(&stager->stopped, &stager->lock, NEVER);
    if (stream->state == STREAM_FAILED || stream->sent.stored.size < STREAM_STEP) {
        pool_submit(stager->threads, discard, stream, false);
        return false;
    }
    *streamed = stream->sent;
    g_free(stream);
    return true;
}

struct place *content_take_stream(struct content *content, int64_t version, GBytes *sums)
{
    struct store *store = content->store;
    g_auto(piece_t) streamed = {0};
    if (!stager_take(content->stager, version, &streamed))
        return NULL;
    g_autoptr(GBytes) sent = hasher_sums(streamed.hasher);
    size_t size = g_bytes_get_size(sent);
    if (size <= g_bytes_get_size(sums) &&
        memcmp(g_bytes_get_data(sent, NULL), g_bytes_get_data(sums, NULL), size) == 0)
        return place_copy(&(struct place){.path = streamed.key,
                                          .kind = PLACE_FILE,
                                          .size = streamed.stored.size,
                                          .stamp = streamed.stored.stamp.text});
    log_error(LOG_DEBUG, store->ops->remove(store, streamed.key));
    return NULL;
}
