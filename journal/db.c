#include "journal/db.h"

#include <errno.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "journal/flusher.h"
#include "journal/queue.h"
#include "journal/redo.h"
#include "journal/versions.h"

struct journal {
    pthread_mutex_t readers_lock; /* a leaf, for those who wait in journal_try_enter */
    pthread_cond_t readable;
    atomic_int waiting_readers;

    pthread_mutex_t lock;
    char *directory, *path;
    int lock_fd;
    sqlite3 *db;
    GHashTable *statements; /* by the address of their text */
    struct redo *redo;      /* NULL unless it is the sole writer */
    struct journal *origin; /* NULL unless it is a side connection */
    _Atomic(struct error *) damage;
    struct tree_observer observer;
    struct slot {
        void *data;
        GDestroyNotify destroy;
    } slots[DB_SLOTS];

    /* Of the running transaction. */
    bool changing, behind_kernel, has_wide_cache;
    bool defers; /* it commits to the redo log */
    struct error *failure;
};

struct error *db_note_damage(struct journal *journal, const char *what)
{
    struct error *error =
        error_new(ERROR_DAMAGED,
                  "the journal %s is damaged (%s). Move the state directory aside and mount "
                  "with -o takeover to rebuild it from the store; what was not yet published "
                  "stays in the old directory",
                  journal->path, what);
    struct error *none = NULL, *first = error_copy(error);
    if (!atomic_compare_exchange_strong(&(journal->origin ?: journal)->damage, &none, first))
        error_free(first);
    return error;
}

struct error *db_error(struct journal *journal)
{
    int code = sqlite3_errcode(journal->db) & 0xff, errnum = sqlite3_system_errno(journal->db);
    const char *text = sqlite3_errmsg(journal->db);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return db_note_damage(journal, text);
    if (code == SQLITE_FULL || (code == SQLITE_IOERR && (errnum == ENOSPC || errnum == EDQUOT)))
        return error_new(ERROR_DISK_FULL, "the disk of %s is full: free some space there",
                         journal->path);
    return error_new(code == SQLITE_IOERR ? ERROR_IO : ERROR_RETRYABLE, "%s: %s", journal->path,
                     text);
}

/* After a failure every read finds nothing, which says nothing about the journal. */
void db_fail_damaged(struct journal *journal, const char *what)
{
    journal->failure = journal->failure ?: db_note_damage(journal, what);
}

void db_fail(struct journal *journal)
{
    journal->failure = error_first(journal->failure, db_error(journal));
}

const struct error *db_damage(const struct journal *journal)
{
    return (journal->origin ?: journal)->damage;
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

/* Counting memory takes a global lock at every allocation. */
static void configure_sqlite(void)
{
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
}

struct journal *db_new(const char *directory, int lock_fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure_sqlite);
    return NEW(struct journal, .readers_lock = PTHREAD_MUTEX_INITIALIZER,
               .readable = PTHREAD_COND_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER,
               .directory = g_strdup(directory),
               .path = g_build_filename(directory, "journal.db", NULL), .lock_fd = lock_fd,
               .statements = g_hash_table_new_full(NULL, NULL, NULL, finalize));
}

void db_free(struct journal *journal)
{
    db_disconnect(journal);
    for (enum db_slot slot = 0; slot < DB_SLOTS; slot++)
        db_forget(journal, slot);
    redo_close(journal->redo);
    error_free(journal->damage);
    scope_close(&journal->lock_fd);
    g_hash_table_unref(journal->statements);
    g_free(journal->directory);
    g_free(journal->path);
    g_free(journal);
}

struct error *db_connect(struct journal *journal, const char *query, int flags)
{
    g_autofree char *escaped = g_uri_escape_string(journal->path, NULL, FALSE);
    g_autofree char *uri = g_strconcat("file:", escaped, "?", query, NULL);
    if (sqlite3_open_v2(uri, &journal->db, flags | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, NULL))
        return db_error(journal);
    sqlite3_db_config(journal->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_wal_autocheckpoint(journal->db, LONG_LOG); /* until a flusher takes over */
    sqlite3_busy_timeout(journal->db, 10000);
    return NULL;
}

void db_disconnect(struct journal *journal)
{
    g_hash_table_remove_all(journal->statements);
    db_forget_caches(journal);
    sqlite3_close(g_steal_pointer(&journal->db));
}

static bool copy_database(sqlite3 *from, const char *name, sqlite3 **to)
{
    sqlite3_close(*to);
    sqlite3_backup *backup =
        sqlite3_open(name, to) ? NULL : sqlite3_backup_init(*to, "main", from, "main");
    bool done = backup && sqlite3_backup_step(backup, -1) == SQLITE_DONE;
    sqlite3_backup_finish(backup);
    return done;
}

/* The disk of temporary files may be the one that is full. */
struct error *db_switch_to_copy(struct journal *journal)
{
    sqlite3 *copy = NULL;
    bool done =
        copy_database(journal->db, "", &copy) || copy_database(journal->db, ":memory:", &copy);
    db_disconnect(journal);
    journal->db = copy;
    return done ? NULL : error_wrap(db_error(journal), "make a temporary copy of the journal");
}

struct error *journal_open_side(struct journal *journal, struct journal **result)
{
    struct journal *side = db_new(journal->directory, -1);
    side->origin = journal;
    struct error *error = db_connect(side, "", SQLITE_OPEN_READONLY);
    if (error)
        db_free(side);
    else
        *result = side;
    return error;
}

void db_become_sole_writer(struct journal *journal, struct redo *redo)
{
    journal->redo = redo;
}

bool db_is_sole_writer(const struct journal *journal)
{
    return journal->redo != NULL;
}

sqlite3 *db_handle(const struct journal *journal)
{
    return journal->db;
}

const char *db_path(const struct journal *journal)
{
    return journal->path;
}

const char *journal_directory(const struct journal *journal)
{
    return journal->directory;
}

void *db_memory(struct journal *journal, enum db_slot slot, size_t size)
{
    if (!journal->slots[slot].data)
        journal->slots[slot] = (struct slot){g_malloc0(size), g_free};
    return journal->slots[slot].data;
}

static GHashTable *keep_table(struct journal *journal, enum db_slot slot, GHashTable *table)
{
    journal->slots[slot] = (struct slot){table, (GDestroyNotify)g_hash_table_unref};
    return table;
}

GHashTable *db_paths_by_number(struct journal *journal, enum db_slot slot)
{
    return journal->slots[slot].data
               ?: keep_table(journal, slot, g_hash_table_new_full(NULL, NULL, NULL, g_free));
}

GHashTable *db_numbers_by_path(struct journal *journal, enum db_slot slot)
{
    return journal->slots[slot].data
               ?: keep_table(journal, slot,
                             g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL));
}

void db_forget(struct journal *journal, enum db_slot slot)
{
    if (journal->slots[slot].data)
        journal->slots[slot].destroy(g_steal_pointer(&journal->slots[slot].data));
}

void db_forget_caches(struct journal *journal)
{
    for (enum db_slot slot = 0; slot < DB_CACHES; slot++)
        db_forget(journal, slot);
}

struct error *db_script(struct journal *journal, const char *script)
{
    g_assert(!journal->changing);
    TRY(db_commit_deferred(journal));
    if (journal->redo)
        redo_end_operation(journal->redo, true);
    if (!sqlite3_get_autocommit(journal->db) &&
        sqlite3_exec(journal->db, "COMMIT", NULL, NULL, NULL))
        return db_error(journal);
    return sqlite3_exec(journal->db, script, NULL, NULL, NULL) ? db_error(journal) : NULL;
}

struct error *db_begin(struct journal *journal)
{
    TRY(db_script(journal, "BEGIN"));
    journal->changing = true;
    db_widen_cache(journal);
    return NULL;
}

void db_widen_cache(struct journal *journal)
{
    db_execute(journal, "PRAGMA cache_size = -16384", DB_VALUES());
    journal->has_wide_cache = true;
}

/* A failure costs only memory. */
static void narrow_cache(struct journal *journal)
{
    if (journal->has_wide_cache)
        sqlite3_exec(journal->db, SET_SMALL_CACHE, NULL, NULL, NULL);
    journal->has_wide_cache = false;
}

static int bind_value(sqlite3_stmt *row, int index, const struct db_value *value)
{
    switch (value->type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(row, index, value->number);
    case SQLITE_TEXT:
        return sqlite3_bind_text(row, index, value->data, -1, SQLITE_STATIC);
    case SQLITE_BLOB:
        return sqlite3_bind_blob64(row, index, value->data, value->number, SQLITE_STATIC);
    default:
        return sqlite3_bind_null(row, index);
    }
}

static const char begin[] = "BEGIN";

void db_execute(struct journal *journal, const char *sql, const struct db_value *values)
{
    sqlite3_stmt *row = db_bind(journal, sql, values);
    if (db_next(journal, row))
        sqlite3_reset(row);
}

sqlite3_stmt *db_bind(struct journal *journal, const char *sql, const struct db_value *values)
{
    if (journal->failure)
        return NULL;
    /* Each transaction costs several file locks. As the only writer, this connection can stay in
     * one until it has something to commit. A side connection needs one to see a single state. */
    if ((journal->redo || journal->origin) && sqlite3_get_autocommit(journal->db) && sql != begin) {
        db_execute(journal, begin, DB_VALUES());
        if (journal->redo)
            redo_replay(journal->redo); /* R1 */
    }
    sqlite3_stmt *row = g_hash_table_lookup(journal->statements, sql);
    int code = SQLITE_OK;
    if (!row) {
        code = sqlite3_prepare_v3(journal->db, sql, -1, SQLITE_PREPARE_PERSISTENT, &row, NULL);
        g_hash_table_insert(journal->statements, (void *)sql, row);
    }
    for (int i = 0; code == SQLITE_OK && values[i].type; i++)
        code = bind_value(row, i + 1, &values[i]);
    if (code != SQLITE_OK)
        db_fail(journal);
    return code == SQLITE_OK ? row : NULL;
}

bool db_next(struct journal *journal, sqlite3_stmt *row)
{
    int code = row && !journal->failure ? sqlite3_step(row) : SQLITE_DONE;
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        db_fail(journal);
    if (code != SQLITE_ROW)
        sqlite3_reset(row);
    return code == SQLITE_ROW;
}

void db_change(struct journal *journal, const char *sql, const struct db_value *values)
{
    journal->changing = true;
    db_execute(journal, sql, values);
    if (journal->defers)
        redo_note(journal->redo, sql, values);
}

int64_t db_first_number(struct journal *journal, sqlite3_stmt *row)
{
    int64_t number = db_next(journal, row) ? db_int(row, 0) : 0;
    sqlite3_reset(row);
    return number;
}

char *db_first_text(struct journal *journal, sqlite3_stmt *row)
{
    char *text = db_next(journal, row) ? g_strdup(db_text(row, 0)) : NULL;
    sqlite3_reset(row);
    return text;
}

GArray *db_all_numbers(struct journal *journal, sqlite3_stmt *row)
{
    GArray *numbers = g_array_new(FALSE, FALSE, sizeof(int64_t));
    while (db_next(journal, row)) {
        int64_t number = db_int(row, 0);
        g_array_append_val(numbers, number);
    }
    return numbers;
}

GBytes *db_bytes(sqlite3_stmt *row, int column)
{
    const void *data = sqlite3_column_blob(row, column);
    return g_bytes_new(data, sqlite3_column_bytes(row, column));
}

/* Readers who wait for the lock or for a current side connection now have the one or the other. */
static void wake_readers(struct journal *journal)
{
    if (atomic_fetch_add(&journal->waiting_readers, 0) == 0)
        return;
    LOCKED(&journal->readers_lock);
    pthread_cond_broadcast(&journal->readable);
}

static void unlock(struct journal *journal)
{
    pthread_mutex_unlock(&journal->lock);
    wake_readers(journal);
}

void db_enter(struct journal *journal)
{
    blocking_lock(&journal->lock);
    journal->defers = false;
}

void journal_enter_briefly(struct journal *journal)
{
    db_enter(journal);
    flusher_backfill_if_short(journal);
    journal->defers = journal->redo != NULL;
}

bool journal_has_deferred(const struct journal *journal)
{
    return redo_has_entries(journal->redo);
}

struct error *db_commit_deferred(struct journal *journal)
{
    journal->defers = false;
    if (!journal_has_deferred(journal))
        return NULL;
    journal->changing = true;
    struct error *error = journal_end_transaction(journal, NULL);
    wake_readers(journal);
    return error;
}

/* If that commit fails, as on a full disk, the redo log still has everything. */
void journal_enter(struct journal *journal)
{
    db_enter(journal);
    log_error(LOG_INFO, db_commit_deferred(journal));
    flusher_backfill_if_short(journal);
}

bool journal_try_enter(struct journal *journal)
{
    if (pthread_mutex_trylock(&journal->lock) == 0)
        return true;
    bool entered = false;
    LOCKED(&journal->readers_lock);
    journal->waiting_readers++;
    while (journal_has_deferred(journal) && !(entered = pthread_mutex_trylock(&journal->lock) == 0))
        clock_wait(&journal->readable, &journal->readers_lock, NEVER);
    journal->waiting_readers--;
    return entered;
}

void journal_leave_unused(struct journal *journal)
{
    g_assert(!journal->changing && !journal->failure);
    unlock(journal);
}

/* Returns whether SQLite has committed. */
static bool make_lasting(struct journal *journal)
{
    bool defers = journal->defers;
    if (journal->failure || (defers && redo_append(journal->redo)))
        return false;
    if (journal->redo)
        redo_prepare_commit(journal->redo, defers);
    db_execute(journal, "COMMIT", DB_VALUES());
    return !journal->failure;
}

struct error *journal_end_transaction(struct journal *journal, struct error *error)
{
    const struct tree_observer *observer = &journal->observer;
    version_count_new(journal);
    bool open = journal->changing;
    if (open && !error)
        queue_cut_if_full(journal);
    if (open && !error && observer->committing)
        observer->committing(observer->context);
    bool committed = open && !error && make_lasting(journal);
    if (open && journal->redo)
        redo_end_operation(journal->redo, committed);
    journal->changing = journal->behind_kernel = false;
    /* The journal's failure goes first: the other is often only its symptom. */
    bool failed = journal->failure != NULL;
    error = error_first(g_steal_pointer(&journal->failure), error);
    if (failed || (error && open)) {
        if (!sqlite3_get_autocommit(journal->db))
            sqlite3_exec(journal->db, "ROLLBACK", NULL, NULL, NULL);
        g_assert(sqlite3_get_autocommit(journal->db)); /* or the next would commit this half */
        db_forget_caches(journal);
    }
    narrow_cache(journal);
    if (observer->ended)
        observer->ended(observer->context, !error);
    return error;
}

struct error *journal_leave(struct journal *journal, struct error *error)
{
    if (journal->origin && !sqlite3_get_autocommit(journal->db)) {
        db_execute(journal, "ROLLBACK", DB_VALUES());
        db_forget_caches(journal);
    }
    error = journal_end_transaction(journal, error);
    unlock(journal);
    return error;
}

bool journal_has_failed(const struct journal *journal)
{
    return journal->failure != NULL;
}

void tree_observe(struct journal *journal, struct tree_observer observer)
{
    journal->observer = observer;
}

void tree_announce(struct journal *journal, int64_t ino, const char *name)
{
    if (journal->observer.changing)
        journal->observer.changing(journal->observer.context, ino, name);
}

void tree_change_behind_kernel(struct journal *journal)
{
    journal->behind_kernel = true;
}

bool tree_is_changed_behind_kernel(const struct journal *journal)
{
    return journal->behind_kernel;
}
