#include "remote/records.h"

#include <inttypes.h>

#include "base/scope.h"
#include "remote/turn.h"
#include "store/arrival.h"

#define LOG STORE_META "/log"
#define NOTES STORE_META "/done"
#define RECORD_NAME "record.jsonl"
#define SUCCESSOR_NAME "successor"

char *records_key(int64_t number)
{
    return g_strdup_printf(LOG "/%012" PRId64 "/" RECORD_NAME, number);
}

/* With the record's hash in its name, a note's mere presence proves which volume this is. */
char *records_note_key(const struct record_head *head, enum note_kind kind)
{
    return g_strdup_printf("%s%012" PRId64 "-%.16s.jsonl",
                           kind == NOTE_DONE ? NOTES "/" : STORE_STAGE "/gathered-", head->number,
                           head->hash.hex);
}

struct error *records_blame(struct store *store, const char *key, struct error *error)
{
    if (!error_is(error, ERROR_DAMAGED))
        return error_wrap(error, "%s/%s", store->name, key);
    struct error *advice =
        error_new(ERROR_DAMAGED,
                  "%s/%s is damaged: %s. Restore it from a copy of the store. Or move " STORE_META
                  " aside and mount with a new state directory: the files stay, and their history, "
                  "modes and links are lost",
                  store->name, key, error->message);
    return error_first(advice, error);
}

/* Its directory comes first: an FTP server may have to list the whole log to be sure that a name
 * in a missing directory is missing. */
struct error *records_has(struct store *store, int64_t number, bool *exists)
{
    g_autofree char *key = records_key(number), *directory = path_parent(key);
    struct store_item item = {.type = STORE_DIRECTORY};
    if (store_has(store, STORE_DIRECTORIES))
        TRY(store_look(store, directory, &item));
    if (item.type != STORE_NOTHING)
        TRY(store_look(store, key, &item));
    *exists = item.type != STORE_NOTHING;
    return NULL;
}

struct error *records_read(struct store *store, int64_t number, struct record **record,
                           GBytes **result)
{
    g_autofree char *key = records_key(number);
    g_autoptr(GBytes) text = NULL;
    *record = NULL;
    struct error *error = store_get_bytes(store, key, RECORD_MAX_SIZE, &text);
    error = error ? error_ignore(error, ERROR_ABSENT) : record_decode(text, record);
    if (!error && result)
        *result = g_steal_pointer(&text);
    return records_blame(store, key, error);
}

/* Never makes .stagefs itself: where that is missing, so is the volume. */
static struct error *make_hidden_directory(struct store *store, const char *key)
{
    g_autofree char *parent = path_parent(key);
    if (!store_has(store, STORE_DIRECTORIES))
        return NULL;
    struct error *error = error_ignore(store->ops->mkdir(store, key), ERROR_CONFLICT);
    if (error_is(error, ERROR_ABSENT) && !g_str_equal(parent, STORE_META)) {
        error_free(error);
        TRY(make_hidden_directory(store, parent));
        error = error_ignore(store->ops->mkdir(store, key), ERROR_CONFLICT);
    }
    return error_is(error, ERROR_ABSENT) ? error_reclassify(error, ERROR_RETRYABLE) : error;
}

struct error *put_hidden(struct store *store, const char *key, const struct store_source *source,
                         struct store_item *stored)
{
    struct error *error = store_put_and_watch(store, key, source, stored);
    if (error_is(error, ERROR_ABSENT) && !error_is(error, ERROR_VERSION_GONE)) {
        error_free(error);
        g_autofree char *parent = path_parent(key);
        TRY(make_hidden_directory(store, parent));
        error = store_put_and_watch(store, key, source, stored);
    }
    if (!error && stored->size != source->size)
        error =
            error_new(ERROR_DAMAGED,
                      "the store kept %" PRId64 " of %" PRId64 " bytes and called that complete",
                      stored->size, source->size);
    if (error && !error_is(error, ERROR_RETRYABLE))
        error_free(store->ops->remove(store, key));
    return error;
}

struct error *set_flag(struct store *store, const char *key, bool raised)
{
    struct store_source nothing = store_source_from_memory("", 0);
    return raised ? put_hidden(store, key, &nothing, &(struct store_item){0})
                  : error_ignore(store->ops->remove(store, key), ERROR_ABSENT);
}

/* The volume depends on records, notes and marks, so no option leaves them unchecked. A short or
 * damaged upload of our own text is no reason to stop: it is sent again. */
static struct error *put_text(struct store *store, const char *key, const struct store_source *text)
{
    struct sha256 hash;
    struct error *error = put_hidden(store, key, text, &(struct store_item){0});
    if (!error && !store_guards_uploads(store))
        error = store_source_hash(store, text, NULL, &hash) ?: read_back(store, key, hash.hex);
    return error_is(error, ERROR_DAMAGED) ? error_reclassify(error, ERROR_RETRYABLE) : error;
}

/* A directory cannot be renamed onto a full one, even where a file could be replaced. */
static struct error *create_by_rename(struct store *store, const struct record_head *head,
                                      const char *scratch, const char *key,
                                      const struct store_source *text)
{
    g_autofree char *file = path_join(scratch, RECORD_NAME);
    g_autofree char *target = path_parent(key);
    TRY(make_hidden_directory(store, scratch));
    TRY(put_text(store, file, text));
    if (head->number == 1)
        TRY(make_hidden_directory(store, LOG));
    TRY(store_flush(store));
    TRY(store->ops->rename(store, scratch, target));
    return store_flush(store);
}

void records_flush_later(struct store *store, const struct record_head *head)
{
    g_autofree char *record = records_key(head->number),
                    *gathered = records_note_key(head, NOTE_GATHERED),
                    *done = records_note_key(head, NOTE_DONE);
    store_flush_later(store, record);
    store_flush_later(store, gathered);
    store_flush_later(store, done);
}

/* Where an upload can arrive damaged, the record is checked out of sight and then copied. No two
 * records share a name there, so a put, copy or rename that arrives late cannot mix them up. */
static struct error *create(struct store *store, const struct record_head *head,
                            const struct store_source *text, const struct store_item *expect)
{
    g_autofree char *key = records_key(head->number),
                    *purpose = g_strdup_printf("sha%.16s" STORE_RECORD, head->hash.hex),
                    *scratch = store_reused_key(store, head->writer, purpose);
    if (store_has(store, STORE_DIRECTORIES))
        return create_by_rename(store, head, scratch, key, text);
    if (store_puts_safely(store))
        return store->ops->put(store, key, text, expect, NULL);
    TRY(put_text(store, scratch, text));
    TRY(store->ops->copy(store, &(struct store_range){scratch, .size = text->size}, key, NULL,
                         NULL));
    error_free(store->ops->remove(store, scratch));
    return NULL;
}

static struct error *create_in_turn(struct store *store, const struct record_head *head,
                                    const struct store_source *text)
{
    struct lease lease;
    g_autofree char *announcement = NULL;
    bool exists = false;
    TRY(turn_take(store, head, text->size, &lease, &announcement));
    const struct lease *before = lease_bind(&lease);
    struct error *error = records_has(store, head->number, &exists);
    if (!error)
        error = exists ? error_new(ERROR_CONFLICT, "it exists") : create(store, head, text, NULL);
    lease_bind(before);
    /* A request that got no answer may still arrive, so its announcement must stay. */
    if (!error_is(error, ERROR_RETRYABLE))
        turn_end(store, announcement);
    return error;
}

bool records_are_exclusive(const struct store *store)
{
    return store_has(store, STORE_SPARES_FULL_DIRECTORY) ||
           (store_has(store, STORE_PUTS_IF_ABSENT) && store_puts_safely(store));
}

struct error *records_write(struct store *store, const struct record_head *head,
                            const struct store_source *text)
{
    g_autofree char *key = records_key(head->number);

    enum store_capability trial =
        store_has(store, STORE_DIRECTORIES) ? STORE_SPARES_FULL_DIRECTORY : STORE_PUTS_IF;
    TRY(store_try(store, trial));
    AUTO_ERROR *error = records_are_exclusive(store)
                            ? create(store, head, text, &(struct store_item){.type = STORE_NOTHING})
                            : create_in_turn(store, head, text);
    if (!error || error_is(error, ERROR_RETRYABLE))
        return error_wrap(g_steal_pointer(&error), "write %s", key);
    /* The record in the way may be our own, from an attempt whose reply was lost. */
    g_autoptr(record_t) found = NULL;
    TRY(records_read(store, head->number, &found, NULL));
    if (found && g_str_equal(found->head.hash.hex, head->hash.hex)) {
        records_flush_later(store, head);
        return store_flush(store);
    }
    if (found)
        return error_new(ERROR_OTHER_WRITER, "%s has written commit %" PRId64, found->head.holder,
                         head->number);
    if (error_is(error, ERROR_CONFLICT) || error_is(error, ERROR_UNSUPPORTED))
        store_doubt(store, trial);
    if (!error_is(error, ERROR_PERMANENT))
        error_reclassify(error, ERROR_RETRYABLE);
    return error_wrap(g_steal_pointer(&error), "write %s", key);
}

struct error *records_decode_note(GBytes *text, struct record *record, enum note_kind kind)
{
    struct sha256 hash;
    TRY(note_decode(text, record, &hash));
    if (kind == NOTE_DONE) {
        record->head.state = RECORD_DONE;
        record->head.outcome_hash = hash;
    }
    return NULL;
}

struct error *records_read_note(struct store *store, struct record *record, enum note_kind kind)
{
    g_autofree char *key = records_note_key(&record->head, kind);
    g_autoptr(GBytes) text = NULL;
    TRY(store_get_bytes(store, key, RECORD_MAX_SIZE, &text));
    return records_decode_note(text, record, kind);
}

struct error *records_write_note(struct store *store, struct record *record, enum note_kind kind)
{
    g_autofree char *key = records_note_key(&record->head, kind);
    g_autoptr(GBytes) text = note_encode(record, &record->head.outcome_hash);
    struct store_source source =
        store_source_from_memory(g_bytes_get_data(text, NULL), g_bytes_get_size(text));
    return error_wrap(put_text(store, key, &source), "write %s", key);
}

static char *successor_key(int64_t number)
{
    return g_strdup_printf(LOG "/%012" PRId64 "/" SUCCESSOR_NAME, number);
}

/* Looking costs less than a download, and there is seldom one. */
struct error *records_read_successor(struct store *store, int64_t number, char **writer)
{
    g_autofree char *key = successor_key(number);
    g_autoptr(GBytes) text = NULL;
    struct store_item item = {.type = STORE_NOTHING};
    if (number > 0)
        TRY(store_look(store, key, &item));
    if (item.type == STORE_NOTHING)
        return NULL;
    TRY(error_ignore(store_get_bytes(store, key, 32, &text), ERROR_DAMAGED));
    size_t size = 0;
    const char *name = text ? g_bytes_get_data(text, &size) : NULL;
    *writer = g_strndup(name ?: "", size);
    return NULL;
}

struct error *records_write_successor(struct store *store, int64_t number, const char *writer)
{
    g_autofree char *key = successor_key(number);
    struct store_source text = store_source_from_memory(writer, strlen(writer));
    return error_wrap(put_text(store, key, &text), "write %s", key);
}

struct error *records_highest(struct store *store, int64_t *number)
{
    g_autoptr(GPtrArray) entries = NULL;
    *number = 0;
    struct error *error = error_ignore(store_list(store, LOG, &entries), ERROR_ABSENT);
    if (error_is(error, ERROR_DENIED) && store_has(store, STORE_SETS_MODES))
        return error_wrap(error, STORE_META " is private: use the account that writes the volume, "
                                            "or let your group in with chgrp and chmod 750");
    if (!entries)
        return error;
    FOR_EACH(struct store_entry, entry, entries) {
        int64_t found;
        if (g_ascii_string_to_signed(entry->name, 10, 1, FIRST_FOUND_ID, &found, NULL))
            *number = MAX(*number, found);
    }
    /* Where objects are files, a record that could not be written leaves its directory. */
    bool exists = true;
    if (*number && store_has(store, STORE_WRITES_IN_PLACE))
        TRY(records_has(store, *number, &exists));
    *number -= !exists;
    return NULL;
}

struct pruning {
    struct store *store;
    GPtrArray *keys;
};

static struct error *remove_record_or_note(void *context, size_t index)
{
    const struct pruning *pruning = context;
    struct store *store = pruning->store;
    const char *key = pruning->keys->pdata[index];
    bool is_record = path_within(key, LOG);
    g_autofree char *file = is_record ? path_join(key, RECORD_NAME) : g_strdup(key),
                    *successor = path_join(key, SUCCESSOR_NAME);
    if (is_record)
        TRY(error_ignore(store->ops->remove(store, successor), ERROR_ABSENT));
    TRY(error_ignore(store->ops->remove(store, file), ERROR_ABSENT));
    return is_record && store_has(store, STORE_DIRECTORIES)
               ? error_ignore(error_ignore(store->ops->rmdir(store, key), ERROR_ABSENT),
                              ERROR_CONFLICT)
               : NULL;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Some object stores keep a directory whose last object is gone, as Azure does with a hierarchical
 * namespace. */
static struct error *remove_emptied(struct store *store, const GPtrArray *entries,
                                    GHashTable *pruned)
{
    FOR_EACH(struct store_entry, entry, entries) {
        if (entry->item.type != STORE_DIRECTORY || !g_hash_table_contains(pruned, entry->name))
            continue;
        g_autofree char *marker = g_strconcat(LOG "/", entry->name, "/", NULL);
        AUTO_ERROR *refusal = NULL;
        TRY(store->ops->remove_many(store, &(const char *){marker}, 1, &refusal));
    }
    return NULL;
}

/* Listings may be cut short, so it goes on for as long as one shows something new. */
static struct error *prune_directory(struct store *store, struct pool *workers,
                                     const char *directory, int64_t commit)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (;;) {
        g_autoptr(GPtrArray) entries = NULL, keys = g_ptr_array_new_with_free_func(g_free);
        TRY(store_list(store, directory, &entries));
        TRY(store_has(store, STORE_OBJECTS) ? remove_emptied(store, entries, seen) : NULL);
        FOR_EACH(struct store_entry, entry, entries) {
            int64_t number = g_ascii_strtoll(entry->name, NULL, 10);
            if (number > 0 && number <= commit && g_hash_table_add(seen, g_strdup(entry->name)))
                g_ptr_array_add(keys, path_join(directory, entry->name));
        }
        if (keys->len == 0)
            return NULL;
        g_ptr_array_sort(keys, by_text);
        TRY(pool_for(workers, keys->len, remove_record_or_note, &(struct pruning){store, keys}));
    }
}

/* While the first record is there, a reader expects all the others. */
struct error *records_prune(struct store *store, struct pool *workers, int64_t commit)
{
    g_autofree char *first = records_key(1);
    TRY(error_ignore(store->ops->remove(store, first), ERROR_ABSENT));
    TRY(store_flush(store));
    TRY(prune_directory(store, workers, LOG, commit));
    return prune_directory(store, workers, NOTES, commit);
}
