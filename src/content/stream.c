/* Works behind the writer of a large file, so that little is left when it closes: hands the spool
 * file to the disk, and where the store can append, sends it to staging.
 *
 * A stream is in no journal. It counts only once the publisher has taken it and read it
 * back; after a crash it is a leftover like any other. */
#include <errno.h>
#include <fcntl.h>

#include "base/log.h"
#include "base/scope.h"
#include "content/internal.h"

/* The other connections are left to commits and readers. */
#define MOST_RUNNING 4

struct stream {
    struct content *content;
    struct blob *blob; /* in use while the stream runs */
    struct streamed sent;
    int64_t offered;
    bool running, ending, failed;
    atomic_bool abandoned;
};

struct writeback {
    int fd;
    int64_t start;
};

static void write_back(void *argument)
{
    g_autofree struct writeback *job = argument;
    sync_file_range(job->fd, job->start, STREAM_STEP, SYNC_FILE_RANGE_WRITE);
    close(job->fd);
}

void streamed_clear(struct streamed *streamed)
{
    g_free(streamed->place.path);
    g_free(streamed->place.stamp);
    hasher_free(streamed->hasher);
}

/* Bytes are hashed as they first go out, so the sums are of what the store has got. */
static struct error *read_and_hash(void *context, void *buffer, size_t size, int64_t offset)
{
    struct stream *stream = context;
    struct store *store = stream->content->store;
    offset += stream->sent.place.size;
    if (stream->abandoned || offset != hasher_size(stream->sent.hasher))
        return error_plain(ERROR_CANCELLED);
    TRY(io_read_at(stream->blob->fd, buffer, size, offset));
    hasher_add(stream->sent.hasher, buffer, size);
    pace_wait(&store->uploads, (int64_t)size, &store->cancelled);
    content_note_progress(stream->content);
    return NULL;
}

static struct error *send_up_to(struct stream *stream, int64_t end)
{
    struct journal *journal = stream->content->journal;
    struct store *store = stream->content->store;
    struct place *place = &stream->sent.place;
    struct store_source source = {
        .read = read_and_hash, .context = stream, .size = end - place->size};
    struct store_item stored;
    if (!place->path) {
        TRY(store_try(store, STORE_APPENDS));
        if (!store_has(store, STORE_APPENDS))
            return error_new(ERROR_UNSUPPORTED, "the store cannot append");
        journal_enter(journal);
        place->path = piece_key(journal, stream->sent.id = journal_new_id(journal));
        TRY(journal_leave(journal, NULL));
    }
    TRY(place->size ? store->ops->append(store, place->path, &source, &stored)
                    : store->ops->put(store, place->path, &source, NULL, &stored));
    if (stored.size != end || hasher_size(stream->sent.hasher) != end)
        return error_new(ERROR_RETRYABLE, "the store kept only a part of %s", place->path);
    place->size = end;
    g_free(place->stamp);
    place->stamp = g_strdup(stored.stamp.text);
    return NULL;
}

static void stream_free(struct stream *stream)
{
    streamed_clear(&stream->sent);
    g_free(stream);
}

static void remove_file(struct stream *stream)
{
    struct store *store = stream->content->store;
    g_autofree char *key = g_steal_pointer(&stream->sent.place.path);
    if (key && stream->content->may_spill)
        error_free(store->ops->remove(store, key));
}

static void remove_and_free(void *stream)
{
    remove_file(stream);
    stream_free(stream);
}

/* Needs the lock. */
static void discard(struct stream *stream)
{
    if (stream->content->closing)
        stream_free(stream);
    else
        pool_submit(stream->content->fetchers, remove_and_free, stream, false);
}

static void run(void *argument)
{
    struct stream *stream = argument;
    struct content *content = stream->content;
    LOCKED(&content->lock);
    while (stream->sent.place.size < stream->offered && !stream->ending && !stream->failed &&
           content->may_spill) {
        /* Every stream that counts has been appended to while the spool still had all of it. */
        int64_t end = stream->sent.place.size ? stream->offered : STREAM_STEP / 2;
        pthread_mutex_unlock(&content->lock);
        struct error *error = send_up_to(stream, end);
        if (error) /* at once, as it may be what has filled the store */
            remove_file(stream);
        pthread_mutex_lock(&content->lock);
        stream->failed = error != NULL;
        /* The server takes uploads but will not append. */
        content->cannot_stream |= error_is(error, ERROR_PERMANENT) && stream->sent.place.size > 0 &&
                                  !error_is(error, ERROR_STORE_FULL) &&
                                  !error_is(error, ERROR_CANCELLED);
        log_error(LOG_DEBUG, error);
    }
    stream->running = false;
    content->streams_running--;
    blob_release(content, stream->blob);
    if (stream->abandoned)
        discard(stream);
    pthread_cond_broadcast(&content->changed);
}

void stream_offer(struct content *content, struct blob *blob, int64_t size)
{
    if (content->closing)
        return;
    struct writeback job = {fcntl(blob->fd, F_DUPFD_CLOEXEC, 0), size - STREAM_STEP};
    pool_submit(content->fetchers, write_back, g_memdup2(&job, sizeof job), false);
    if (content->cannot_stream || !content->may_spill ||
        !store_has(content->store, STORE_DIRECTORIES) ||
        store_disproved(content->store, STORE_APPENDS))
        return;
    if (!blob->stream) {
        blob->stream = g_new(struct stream, 1);
        *blob->stream =
            (struct stream){.content = content,
                            .blob = blob,
                            .sent = {.place.kind = PLACE_FILE, .hasher = hasher_new(false)}};
    }
    struct stream *stream = blob->stream;
    stream->offered = size;
    if (stream->running || stream->ending || stream->failed ||
        content->streams_running >= MIN(MOST_RUNNING, content->store->connections / 2))
        return;
    stream->running = true;
    content->streams_running++;
    blob->users++;
    pool_submit(content->fetchers, run, stream, false);
}

void stream_abandon(G_GNUC_UNUSED struct content *content, struct blob *blob)
{
    struct stream *stream = g_steal_pointer(&blob->stream);
    if (!stream)
        return;
    stream->abandoned = stream->ending = true;
    if (!stream->running)
        discard(stream);
}

bool stream_finish(struct content *content, int64_t id, struct streamed *streamed)
{
    LOCKED(&content->lock);
    struct blob *blob = blob_find(content, id);
    struct stream *stream = blob ? g_steal_pointer(&blob->stream) : NULL;
    *streamed = (struct streamed){0};
    if (!stream)
        return false;
    stream->ending = true;
    while (stream->running)
        pthread_cond_wait(&content->changed, &content->lock);
    if (stream->failed || stream->sent.place.size < STREAM_STEP) {
        discard(stream);
        return false;
    }
    *streamed = stream->sent;
    g_free(stream);
    return true;
}

struct place *content_take_stream(struct content *content, int64_t version, GBytes *sums)
{
    __attribute__((cleanup(streamed_clear))) struct streamed streamed;
    if (!stream_finish(content, version, &streamed))
        return NULL;
    g_autoptr(GBytes) sent = hasher_sums(streamed.hasher);
    size_t size = g_bytes_get_size(sent);
    if (size <= g_bytes_get_size(sums) &&
        memcmp(g_bytes_get_data(sent, NULL), g_bytes_get_data(sums, NULL), size) == 0)
        return place_copy(&streamed.place);
    error_free(content->store->ops->remove(content->store, streamed.place.path));
    return NULL;
}
