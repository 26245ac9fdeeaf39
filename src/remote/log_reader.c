#include "remote/log_reader.h"

#include "base/io.h"
#include "base/scope.h"

#define MOST_AHEAD 64
/* The text of a record that is ahead may take so much, and all may share that much more. */
#define OWN_ROOM (256 * KIB)
#define SHARED_ROOM (32 * MIB)
/* A follower mostly finds a record or two, and should pay for no search. */
#define TAKEN_BEFORE_SEARCH 3
#define LOOKS 6

struct download {
    struct log_reader *reader;
    int64_t number;
    bool is_ahead, lacks_room;
    GString *received; /* it stays if the room has run out, and the rest comes in its turn */
    int64_t size;
    struct log_entry entry;
    struct error *error;
};

struct log_reader {
    struct log_source source;
    struct pool *workers;
    int64_t listed;           /* the highest that the caller knew of */
    int64_t highest, missing; /* a record that exists, and one that did not */
    unsigned unlisted;        /* how many were taken beyond `listed` */

    /* The window that was downloaded last. */
    int64_t first, count;
    atomic_llong shared;
    struct download downloads[MOST_AHEAD];
};

void log_entry_clear(struct log_entry *entry)
{
    g_clear_pointer(&entry->record, record_free);
    g_clear_pointer(&entry->packed, g_ptr_array_unref);
}

struct log_reader *log_reader_new(struct log_source source, int64_t highest)
{
    return NEW(struct log_reader, source, pool_new(source.store->connections), highest, highest,
               .missing = INT64_MAX);
}

static void clear_window(struct log_reader *reader)
{
    for (int64_t i = 0; i < reader->count; i++) {
        struct download *download = &reader->downloads[i];
        if (download->received)
            g_string_free(download->received, TRUE);
        log_entry_clear(&download->entry);
        error_free(download->error);
    }
    reader->count = 0;
    reader->shared = 0;
}

void log_reader_free(struct log_reader *reader)
{
    clear_window(reader);
    pool_free(reader->workers);
    g_free(reader);
}

static bool take_room(struct download *download, int64_t size)
{
    int64_t more = MIN(size, download->size + size - OWN_ROOM);
    download->lacks_room = download->is_ahead && more > 0 &&
                           atomic_fetch_add(&download->reader->shared, more) + more > SHARED_ROOM;
    download->size += download->lacks_room ? 0 : size;
    return !download->lacks_room;
}

static struct error *receive(void *context, const void *data, size_t size)
{
    struct download *download = context;
    if (download->size + (int64_t)size > RECORD_MAX_SIZE)
        return error_new(ERROR_DAMAGED, "it is larger than the limit of 2 GiB");
    if (!take_room(download, (int64_t)size))
        return error_plain(ERROR_CANCELLED);
    g_string_append_len(download->received, data, (gssize)size);
    return NULL;
}

/* Gives no text where the room has run out. */
static struct error *get_text(struct download *download, const char *key, GBytes **text)
{
    const struct log_source *source = &download->reader->source;
    int64_t stashed = stash_size(source->stash, key);
    if (stashed && !download->received && !take_room(download, stashed))
        return NULL;
    if ((*text = stash_get(source->stash, key)))
        return NULL;
    download->received = download->received ?: g_string_new(NULL);
    AUTO_ERROR *error =
        source->store->ops->get(source->store, key, (int64_t)download->received->len, -1,
                                &(struct store_sink){receive, download}, NULL);
    if (!error)
        *text = g_string_free_to_bytes(g_steal_pointer(&download->received));
    return download->lacks_room ? NULL : g_steal_pointer(&error);
}

static struct error *read_record(struct download *download)
{
    const struct log_source *source = &download->reader->source;
    g_autofree char *key = records_key(download->number);
    g_autoptr(GBytes) text = NULL;
    struct error *error = error_ignore(get_text(download, key, &text), ERROR_ABSENT);
    if (error || !text)
        return records_blame(source->store, key, error);
    TRY(records_blame(source->store, key, record_decode(text, &download->entry.record)));
    g_autoptr(packed_text_t) packed = packed_text_new();
    packed_text_append(packed, g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    download->entry.packed = packed_text_pieces(packed);
    if (source->is_read_again)
        stash_put(source->stash, key, text);
    return NULL;
}

static struct error *read_note(const struct log_source *source, struct record *record)
{
    g_autofree char *key = records_note_key(&record->head, NOTE_DONE);
    g_autoptr(GBytes) text = stash_get(source->stash, key);
    if (!text)
        TRY(store_get_bytes(source->store, key, RECORD_MAX_SIZE, &text));
    TRY(records_decode_note(text, record, NOTE_DONE));
    if (source->is_read_again)
        stash_put(source->stash, key, text);
    return NULL;
}

/* An error counts only once its record is asked for. */
static struct error *run_download(void *context, size_t index)
{
    struct log_reader *reader = context;
    struct download *download = &reader->downloads[index];
    download->error = read_record(download);
    if (download->error || !download->entry.record)
        return NULL;
    struct error *error = read_note(&reader->source, download->entry.record);
    download->error = error_ignore(error_ignore(error, ERROR_ABSENT), ERROR_DAMAGED);
    return NULL;
}

struct search {
    struct store *store;
    int64_t numbers[LOOKS];
    bool exists[LOOKS];
};

static struct error *look(void *context, size_t index)
{
    struct search *search = context;
    return records_has(search->store, search->numbers[index], &search->exists[index]);
}

/* Looks at doubling distances. A listing would cost as much as the whole log is long. */
static struct error *search_end(struct log_reader *reader, int64_t number)
{
    struct search search = {.store = reader->source.store};
    size_t count = 0;
    for (int64_t step = 2, last = number; count < LOOKS && last < reader->missing - 1; step *= 2)
        last = search.numbers[count++] = MIN(number + step - 1, reader->missing - 1);
    TRY(pool_for(reader->workers, count, look, &search));
    for (size_t i = 0; i < count && search.numbers[i] < reader->missing; i++)
        *(search.exists[i] ? &reader->highest : &reader->missing) = search.numbers[i];
    return NULL;
}

/* As many as would fit if all were as large as the largest of the last window. */
static int64_t next_count(const struct log_reader *reader)
{
    int64_t largest = 1;
    for (int64_t i = 0; i < reader->count; i++)
        largest = MAX(largest, reader->downloads[i].size);
    return CLAMP(SHARED_ROOM / largest, 1, MOST_AHEAD);
}

static struct error *download_window(struct log_reader *reader, int64_t first)
{
    if (first > reader->highest && reader->unlisted >= TAKEN_BEFORE_SEARCH)
        TRY(search_end(reader, first));
    int64_t most = next_count(reader);
    clear_window(reader);
    reader->first = first;
    reader->count = CLAMP(reader->highest - first + 1, 1, most);
    for (int64_t i = 0; i < reader->count; i++)
        reader->downloads[i] = (struct download){reader, first + i, .is_ahead = i > 0};
    return pool_for(reader->workers, reader->count, run_download, reader);
}

struct error *log_reader_take(struct log_reader *reader, int64_t number, struct log_entry *entry)
{
    if (number >= reader->missing)
        return NULL;
    if (number >= reader->first + reader->count)
        TRY(download_window(reader, number));
    g_assert(number >= reader->first);
    struct download *download = &reader->downloads[number - reader->first];
    if (download->lacks_room) {
        download->is_ahead = download->lacks_room = false;
        TRY(run_download(reader, number - reader->first));
    }
    TRY(g_steal_pointer(&download->error));
    *entry = download->entry;
    download->entry = (struct log_entry){0};
    reader->unlisted += number > reader->listed;
    return NULL;
}
