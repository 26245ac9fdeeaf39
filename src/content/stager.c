#include "content/stager.h"

#include "base/digest.h"
#include "base/log.h"
#include "base/pool.h"
#include "base/scope.h"
#include "journal/uploads.h"

/* The other connections are left to commits and readers. */
#define MOST_RUNNING 4
#define TIME_TO_REST (500 * MILLISECOND)
#define MOST_LOOKS 60

enum stream_state {
    STREAM_OPEN,
    STREAM_INTERRUPTED, /* it may go on */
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
    bool in_doubt;      /* a request may have added to what was acknowledged */
    int64_t resumed_at; /* the size at which it last went on */
    int64_t next_look;  /* at whether it is needed */
};

struct stager {
    struct content *content;
    struct store *store;
    struct pool *threads;

    pthread_mutex_t lock;
    pthread_cond_t stopped; /* a stream has, or is gone */
    GHashTable *streams;    /* those that are not abandoned */
    GQueue abandoned;       /* until their files are gone */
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

/* A power cut can free the id again, while a put to the old key is still under way. */
void piece_name(struct journal *journal, struct piece *piece)
{
    g_autofree char *writer = setting_text(journal, "writer"), *name = random_name();
    piece->id = journal_new_id(journal);
    piece->key = g_strdup_printf(STORE_STAGE "/%s-piece-%s", writer, name);
}

struct error *stager_find_end(struct store *store, const char *name, int64_t acknowledged,
                              int64_t most, int64_t *end)
{
    for (int64_t look = 0, before = acknowledged; look < MOST_LOOKS; look++) {
        struct store_item found;
        TRY(store->ops->stat(store, name, &found));
        if (found.type != STORE_FILE || found.size > most)
            break;
        if (found.size == 0)
            return error_new(ERROR_ABSENT, "%s is empty", name);
        if (found.size == before || found.size == most) {
            *end = found.size;
            return NULL;
        }
        before = found.size;
        clock_sleep(TIME_TO_REST);
    }
    return error_new(ERROR_DAMAGED, "%s is not as it was left", name);
}

/* No commit may come by for long to notice that its file was deleted. */
static struct error *check_needed(struct stream *stream)
{
    struct journal *journal = stream->stager->content->journal;
    if (clock_steady() < stream->next_look)
        return NULL;
    stream->next_look = clock_steady() + NEED_INTERVAL;
    journal_enter_briefly(journal);
    bool needed = upload_may_be_asked_for(journal, stream->id);
    return journal_leave(journal, NULL) ?: needed ? NULL : error_plain(ERROR_CANCELLED);
}

/* Bytes are hashed as they first go out, so the sums are of what the store has got. */
static struct error *read_and_hash(void *context, void *buffer, size_t size, int64_t offset)
{
    struct stream *stream = context;
    struct store *store = stream->stager->store;
    offset += stream->sent.stored.size;
    int64_t hashed = hasher_size(stream->sent.hasher) - offset;
    if (stream->state == STREAM_ABANDONED || hashed < 0)
        return error_plain(ERROR_CANCELLED);
    TRY(check_needed(stream));
    TRY(spool_read(stream->file, buffer, size, offset));
    if (hashed < (int64_t)size)
        hasher_add(stream->sent.hasher, (char *)buffer + hashed, size - hashed);
    pace_wait(&store->uploads, (int64_t)size, &store->cancelled);
    content_note_effort(stream->stager->content);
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
    upload_remember_file(journal, stream->sent.key, stream->id);
    struct error *error = journal_leave(journal, NULL);
    if (error) /* another piece may get that name */
        g_clear_pointer(&stream->sent.key, g_free);
    return error;
}

/* A writer may be waiting for room, so one try in vain is enough. */
static struct error *find_where_to_go_on(struct stream *stream)
{
    struct piece *sent = &stream->sent;
    TRY(stager_find_end(stream->stager->store, sent->key, sent->stored.size,
                        hasher_size(sent->hasher), &sent->stored.size));
    if (sent->stored.size == stream->resumed_at)
        return error_new(ERROR_CANCELLED, "the stream to %s gets no further", sent->key);
    stream->resumed_at = sent->stored.size;
    return NULL;
}

static struct error *send_up_to(struct stream *stream, int64_t end)
{
    struct store *store = stream->stager->store;
    struct piece *sent = &stream->sent;
    TRY(stream->in_doubt ? find_where_to_go_on(stream) : NULL);
    struct store_source source = {
        .read = read_and_hash, .context = stream, .size = end - sent->stored.size};
    struct store_item stored;
    if (!sent->key)
        TRY(name_stream(stream));
    stream->in_doubt = true;
    TRY(sent->stored.size ? store->ops->append(store, sent->key, &source, &stored)
                          : store->ops->put(store, sent->key, &source, NULL, &stored));
    if (stored.size != end || hasher_size(sent->hasher) != end)
        return error_new(ERROR_DAMAGED, "the store kept only a part of %s", sent->key);
    sent->stored = stored;
    stream->in_doubt = false;
    return NULL;
}

struct error *stager_discard(struct content *content, const char *name)
{
    struct error *error =
        error_ignore(content->store->ops->remove(content->store, name), ERROR_ABSENT);
    if (error_is(error, ERROR_RETRYABLE))
        return error;
    log_error(LOG_INFO, error); /* it is a leftover like any other from now on */
    journal_enter_briefly(content->journal);
    upload_forget_file(content->journal, name);
    return journal_leave(content->journal, NULL);
}

static void remove_file(struct stream *stream)
{
    struct content *content = stream->stager->content;
    g_autofree char *key = g_steal_pointer(&stream->sent.key);
    if (key && remote_holds_claim(content->remote))
        log_error(LOG_DEBUG, stager_discard(content, key));
}

static void discard(void *argument)
{
    struct stream *stream = argument;
    struct stager *stager = stream->stager;
    remove_file(stream);
    LOCKED(&stager->lock);
    g_queue_remove(&stager->abandoned, stream);
    pthread_cond_broadcast(&stager->stopped);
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
    if (error && !upload_outlasts(error)) /* at once, as it may be what has filled the store */
        remove_file(stream);
    pthread_mutex_lock(&stager->lock);
    if (error && stream->state != STREAM_ABANDONED)
        stream->state = upload_outlasts(error) ? STREAM_INTERRUPTED : STREAM_FAILED;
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
    while (stream->state == STREAM_OPEN &&
           (stream->in_doubt || stream->sent.stored.size < stream->offered) &&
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

static void start(struct stream *stream)
{
    struct stager *stager = stream->stager;
    if (stream->running || (stream->state != STREAM_OPEN && stream->state != STREAM_INTERRUPTED) ||
        !(stream->file = use_file(stager, stream->id)))
        return;
    stream->state = STREAM_OPEN;
    stream->running = true;
    stager->running++;
    pool_submit(stager->threads, run_stream, stream, false);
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
    if (stager->running < MIN(MOST_RUNNING, stager->store->connections / 2))
        start(stream);
}

static void abandon(struct stream *stream)
{
    struct stager *stager = stream->stager;
    if (!stream->running && !stream->sent.key) {
        g_hash_table_remove(stager->streams, &stream->id);
        return;
    }
    g_hash_table_steal(stager->streams, &stream->id);
    g_queue_push_tail(&stager->abandoned, stream);
    stream->state = STREAM_ABANDONED;
    if (!stream->running)
        pool_submit(stager->threads, discard, stream, false);
}

void stager_abandon(struct stager *stager, int64_t id)
{
    LOCKED(&stager->lock);
    struct stream *stream = g_hash_table_lookup(stager->streams, &id);
    if (stream)
        abandon(stream);
}

static bool is_busy_with(const struct stager *stager, int64_t id)
{
    const struct stream *stream = g_hash_table_lookup(stager->streams, &id);
    for (const GList *link = stager->abandoned.head; link; link = link->next)
        if (((struct stream *)link->data)->id == id)
            return true;
    return stream && stream->running;
}

/* With the lock. Returns whether no thread touches a file of that id's streams any more. */
static bool await_rest(struct stager *stager, int64_t id, int64_t deadline)
{
    while (is_busy_with(stager, id) && clock_steady() < deadline)
        clock_wait(&stager->stopped, &stager->lock, deadline);
    return !is_busy_with(stager, id);
}

/* With the lock. The spill that asks would have to send all that was offered anyway. */
static struct stream *finish(struct stager *stager, int64_t id)
{
    struct stream *stream = g_hash_table_lookup(stager->streams, &id);
    if (stream && !stream->running && stream->in_doubt)
        start(stream);
    await_rest(stager, id, NEVER);
    return g_hash_table_lookup(stager->streams, &id);
}

struct error *stager_take(struct stager *stager, int64_t id, struct piece *streamed)
{
    LOCKED(&stager->lock);
    struct stream *stream = finish(stager, id);
    if (!stream)
        return NULL;
    if (stream->sent.key && stream->in_doubt)
        return error_new(ERROR_RETRYABLE, "the stream to %s was interrupted", stream->sent.key);
    if (!stream->sent.key || stream->sent.stored.size < STREAM_STEP) {
        abandon(stream);
        return NULL;
    }
    *streamed = stream->sent;
    stream->sent = (struct piece){0};
    g_hash_table_remove(stager->streams, &id);
    return NULL;
}

static bool stop(struct stager *stager, int64_t id)
{
    LOCKED(&stager->lock);
    struct stream *stream = g_hash_table_lookup(stager->streams, &id);
    if (stream && stream->state == STREAM_OPEN)
        stream->state = STREAM_TAKEN;
    return await_rest(stager, id, clock_steady() + NEED_INTERVAL);
}

struct error *stager_hand_over(struct stager *stager, struct need *need, char **name,
                               int64_t *acknowledged)
{
    while (!stop(stager, need->version)) {
        struct error *error = need_check(need);
        if (error) {
            stager_abandon(stager, need->version);
            return error;
        }
    }
    LOCKED(&stager->lock);
    struct stream *stream = g_hash_table_lookup(stager->streams, &need->version);
    if (stream && stream->sent.key) {
        g_free(*name);
        *name = g_steal_pointer(&stream->sent.key);
        *acknowledged = stream->in_doubt ? 0 : stream->sent.stored.size;
    }
    g_hash_table_remove(stager->streams, &need->version);
    return NULL;
}
