/* Checks the files on a store against the mirror. */

#include "base/clock.h"
#include "base/path.h"
#include "base/scope.h"
#include "content/content.h"
#include "format/lines.h"
#include "journal/doomed.h"
#include "journal/invariants.h"
#include "journal/queries.h"
#include "journal/record.h"
#include "journal/snapshots.h"
#include "ops/chain.h"

#define PROGRESS_INTERVAL (250 * MILLISECOND)

struct meter {
    const struct task_observer *observer;
    pthread_mutex_t lock;
    int64_t files_left, bytes, bytes_read, next;
    atomic_llong unchecked; /* names that differed while a commit was at work on them */
};

static struct error *advance(struct meter *progress, int64_t files, int64_t bytes)
{
    LOCKED(&progress->lock);
    progress->files_left -= files;
    progress->bytes_read += bytes;
    if (clock_steady() < progress->next)
        return NULL;
    progress->next = clock_steady() + PROGRESS_INTERVAL;
    TRY(observer_check(progress->observer));
    return observer_tell(progress->observer, "progress",
                         json_pack("{s{sI sI} sI}", "backlog", "files",
                                   MAX(progress->files_left, 0), "bytes", progress->bytes,
                                   "bytes_sent", progress->bytes_read));
}

struct folder {
    const struct auditor *auditor;
    struct meter *progress;
    GPtrArray *places;
    GHashTable *listed;
    struct place_watch *watch;
};

struct hashing {
    struct meter *progress;
    EVP_MD_CTX *state;
};

static struct error *add_to_hash(void *context, const void *data, size_t size)
{
    const struct hashing *hashing = context;
    sha256_add(hashing->state, data, size);
    return advance(hashing->progress, 0, (int64_t)size);
}

static struct error *hash_with_progress(const struct folder *folder, const char *key,
                                        int64_t offset, int64_t size, struct sha256 *hash)
{
    struct store *store = folder->auditor->store;
    struct hashing hashing = {folder->progress, sha256_begin()};
    struct error *error = store->ops->get(store, key, offset, size,
                                          &(struct store_sink){add_to_hash, &hashing}, NULL);
    *hash = sha256_end(hashing.state);
    return error ? error : advance(folder->progress, 1, 0);
}

static struct error *check_directory(const struct auditor *auditor, struct meter *progress,
                                     const struct place *directory);

/* Each of these two gives ERROR_ABSENT for a file that is missing. */
static struct error *compare_file(const struct folder *folder, const struct place *place,
                                  const char *expected, bool *same)
{
    const struct auditor *auditor = folder->auditor;
    const struct store_item *listed = g_hash_table_lookup(folder->listed, path_name(place->path));
    struct store_item found, known = item_of_place(place);
    struct sha256 hash;
    if (listed && !stamp_is_coarse(&listed->stamp))
        found = *listed;
    else
        TRY(store_look(auditor->store, place->path, &found));
    *same = *expected ? store_same_file(&known, &found) : is_same_unhashed(place, &found);
    /* The hash outranks the stamp, which copying a store changes. */
    bool in_question = auditor->options->deep || (!*same && found.size == place->size) ||
                       stamp_may_hide_change(auditor->store, place, &found);
    if (in_question && *expected && found.type == STORE_FILE) {
        TRY(hash_with_progress(folder, place->path, 0, -1, &hash));
        *same = g_str_equal(hash.hex, expected);
    }
    return found.type == STORE_NOTHING ? error_plain(ERROR_ABSENT) : NULL;
}

static struct error *compare_packed(const struct folder *folder, const struct place *place,
                                    const char *expected, bool *same)
{
    g_autofree char *pack = place_key(place);
    struct store_item found;
    struct sha256 hash;
    TRY(store_look(folder->auditor->store, pack, &found));
    *same = found.type == STORE_FILE && found.size >= place->pack_offset + place->size;
    if (*same && folder->auditor->options->deep) {
        TRY(hash_with_progress(folder, pack, place->pack_offset, place->size, &hash));
        *same = g_str_equal(hash.hex, expected);
    }
    return found.type == STORE_NOTHING ? error_plain(ERROR_ABSENT) : NULL;
}

/* A name that a running commit touches proves nothing. */
static struct error *report_unless_busy(const struct folder *folder, const char *what,
                                        const char *path)
{
    journal_enter(folder->auditor->journal);
    bool busy = folder->watch->spoiled ||
                g_hash_table_contains(folder->watch->spoiled_names, path_name(path));
    TRY(journal_leave(folder->auditor->journal, NULL));
    folder->progress->unchecked += what && busy;
    if (what && !busy)
        audit_add_finding(folder->auditor, what, path, NULL);
    return NULL;
}

static struct error *check_place(void *context, size_t index)
{
    const struct folder *folder = context;
    const struct auditor *auditor = folder->auditor;
    const struct place *place = folder->places->pdata[index];
    struct version version;
    bool same = false;
    TRY(observer_check(auditor->options->observer));
    if (place->kind == PLACE_DIRECTORY)
        return check_directory(auditor, folder->progress, place);
    journal_enter(auditor->journal);
    version_get(auditor->journal, place->version, &version);
    bool is_given_up = doom_of(auditor->journal, place->version) >= DOOM_GIVEN_UP;
    TRY(journal_leave(auditor->journal, NULL));
    if (is_given_up)
        return NULL;
    AUTO_ERROR *error = (place->kind == PLACE_PACKED ? compare_packed : compare_file)(
        folder, place, version.sha256.hex, &same);
    if (error_is(error, ERROR_ARCHIVED)) { /* the other files can still be checked */
        audit_add_finding(auditor, "archived", place->path, error->message);
        return NULL;
    }
    if (error && !error_is(error, ERROR_ABSENT))
        return g_steal_pointer(&error);
    return report_unless_busy(folder, error ? "missing" : same ? NULL : "changed", place->path);
}

static struct error *compare_directory(struct folder *folder, const char *path, bool complete)
{
    g_autoptr(GPtrArray) entries = NULL;
    g_autoptr(GHashTable) listed = folder->listed = g_hash_table_new(g_str_hash, g_str_equal);
    TRY(error_ignore(store_list(folder->auditor->store, path, &entries), ERROR_ABSENT));
    for (unsigned i = 0; entries && i < entries->len; i++) {
        struct store_entry *entry = entries->pdata[i];
        g_hash_table_insert(listed, entry->name, &entry->item);
    }
    TRY(pool_for(folder->auditor->pool, folder->places->len, check_place, folder));
    FOR_EACH(struct place, place, folder->places)
        g_hash_table_remove(listed, path_name(place->path));
    g_autoptr(GList) unknown = complete ? g_hash_table_get_keys(listed) : NULL;
    for (const GList *link = unknown; link; link = link->next) {
        g_autofree char *name = path_join(path, link->data);
        TRY(report_unless_busy(folder, path_within(name, STORE_META) ? NULL : "unknown", name));
    }
    return NULL;
}

/* The writer can put anything in staging again, except what only a snapshot needs. */
static void keep_only_frozen(struct journal *journal, GPtrArray *places)
{
    g_autoptr(GHashTable) frozen = places->len ? snapshots_versions(journal) : NULL;
    for (unsigned i = places->len; i-- > 0;) {
        const struct place *place = places->pdata[i];
        if (place->kind != PLACE_DIRECTORY &&
            (place->kind == PLACE_UPLOAD || place->size == 0 ||
             !g_hash_table_contains(frozen, GSIZE_TO_POINTER(place->version))))
            g_ptr_array_remove_index_fast(places, i);
    }
}

static struct error *check_directory(const struct auditor *auditor, struct meter *progress,
                                     const struct place *directory)
{
    struct node node;
    journal_enter(auditor->journal);
    node_get(auditor->journal, directory->ino, &node);
    g_autoptr(GPtrArray) places = places_in(auditor->journal, directory->path);
    if (path_within(directory->path, STORE_STAGE))
        keep_only_frozen(auditor->journal, places);
    struct folder folder = {auditor, progress, places, NULL,
                            place_watch_begin(auditor->journal, directory->path)};
    struct error *error = journal_leave(auditor->journal, NULL);
    error = error ? error : compare_directory(&folder, directory->path, node.listed);
    journal_enter(auditor->journal);
    place_watch_end(auditor->journal, folder.watch);
    return journal_leave(auditor->journal, error);
}

/* The mirror forgets what an outside writer has replaced or deleted, and a snapshot does not. */
static struct error *check_snapshots(const struct auditor *auditor)
{
    struct journal *journal = auditor->journal;
    struct record_head head;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    /* The snapshots of a past moment may have been deleted since. */
    g_autoptr(GArray) events =
        snapshots_between(journal, 0, setting_number(journal, "at") ? 0 : head.last_event);
    for (unsigned i = 0; i < events->len; i++) {
        g_autoptr(GPtrArray) lacking = snapshot_lacking(journal, g_array_index(events, int64_t, i));
        FOR_EACH(char, path, lacking)
            audit_add_finding(auditor, "missing", path,
                              "the store no longer has this content of the snapshot");
    }
    return journal_leave(journal, NULL);
}

static struct error *check_journal(const struct auditor *auditor)
{
    g_autoptr(GPtrArray) violations = g_ptr_array_new_with_free_func(g_free);
    TRY(journal_check(auditor->journal, violations));
    FOR_EACH(char, violation, violations)
        audit_add_finding(auditor, "damaged", "journal.db", violation);
    return NULL;
}

struct error *audit(struct journal *journal, struct store *store,
                    const struct audit_options *options, json_t *report)
{
    struct auditor auditor = {journal, store, options, .report = report};
    struct meter progress = {options->observer, .lock = PTHREAD_MUTEX_INITIALIZER};
    put_list(report, "findings");
    struct record_head head;
    journal_enter(journal);
    if (record_head_get(journal, 0, &head) && head.state == RECORD_PREPARED)
        record_head_get(journal, head.number - 1, &head);
    field_put_number(report, "commit", head.number);
    put_readable(report, "head", head.hash.hex);
    if (options->deep)
        hashed_files_measure(journal, &progress.files_left, &progress.bytes);
    TRY(journal_leave(journal, NULL));
    auditor.pool = pool_new(store ? store->connections : 1);
    struct error *error = store ? NULL : check_journal(&auditor);
    error = error ? error : audit_chain(&auditor);
    if (!error && store)
        error = check_directory(&auditor, &progress, &(struct place){.path = "", .ino = ROOT_INO});
    pool_free(auditor.pool);
    field_put_number(report, "unchecked", progress.unchecked);
    return error || !store ? error : check_snapshots(&auditor);
}
