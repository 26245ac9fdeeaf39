#include "journal/db.h"

#include <errno.h>

#include "base/blocking.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "journal/redo.h"

static struct error *damage(struct journal *journal, const char *what)
{
    struct error *error =
        error_new(ERROR_DAMAGED,
                  "the journal %s is damaged (%s). Move the state directory aside and mount "
                  "with -o takeover to rebuild it from the store; what was not yet published "
                  "stays in the old directory",
                  journal->path, what);
    journal->damage = journal->damage ?: error_copy(error);
    return error;
}

struct error *db_error(struct journal *journal)
{
    int code = sqlite3_errcode(journal->db) & 0xff, errnum = sqlite3_system_errno(journal->db);
    const char *text = sqlite3_errmsg(journal->db);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return damage(journal, text);
    if (code == SQLITE_FULL || (code == SQLITE_IOERR && (errnum == ENOSPC || errnum == EDQUOT)))
        return error_new(ERROR_DISK_FULL, "the disk of %s is full: free some space there",
                         journal->path);
    return error_new(code == SQLITE_IOERR ? ERROR_IO : ERROR_RETRYABLE, "%s: %s", journal->path,
                     text);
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

struct error *db_switch_to_copy(struct journal *journal)
{
    sqlite3 *original = journal->db;
    g_hash_table_remove_all(journal->statements);
    int code = sqlite3_open("", &journal->db);
    sqlite3_backup *backup =
        code ? NULL : sqlite3_backup_init(journal->db, "main", original, "main");
    code = backup ? sqlite3_backup_step(backup, -1) : SQLITE_ERROR;
    sqlite3_backup_finish(backup);
    sqlite3_close(original);
    if (code != SQLITE_DONE)
        return error_wrap(db_error(journal), "copy the journal to a temporary file");
    return NULL;
}

/* After a failure every read finds nothing, which says nothing about the journal. */
void db_fail_damaged(struct journal *journal, const char *what)
{
    journal->failure = journal->failure ?: damage(journal, what);
}

static void fail(struct journal *journal)
{
    journal->failure = error_first(journal->failure, db_error(journal));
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
    db_next(journal, row);
    sqlite3_reset(row);
}

sqlite3_stmt *db_bind(struct journal *journal, const char *sql, const struct db_value *values)
{
    if (journal->failure)
        return NULL;
    /* Each transaction costs several file locks. As the only writer, this connection can stay in
     * one until it has something to commit. A side connection needs one to see a single state. */
    if ((journal->sole_writer || journal->is_side) && sqlite3_get_autocommit(journal->db) &&
        sql != begin) {
        db_execute(journal, begin, DB_VALUES());
        if (journal->redo)
            redo_replay(journal, journal->redo); /* R1 */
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
        fail(journal);
    return code == SQLITE_OK ? row : NULL;
}

bool db_next(struct journal *journal, sqlite3_stmt *row)
{
    if (!row || journal->failure)
        return false;
    int code = sqlite3_step(row);
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        fail(journal);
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
    sqlite3_reset(row);
    return numbers;
}

GBytes *db_bytes(sqlite3_stmt *row, int column)
{
    const void *data = sqlite3_column_blob(row, column);
    return g_bytes_new(data, sqlite3_column_bytes(row, column));
}

void db_forget_caches(struct journal *journal)
{
    g_hash_table_remove_all(journal->tree_paths);
    g_hash_table_remove_all(journal->place_paths);
    g_hash_table_remove_all(journal->place_ids);
    g_clear_pointer(&journal->targets, g_ptr_array_unref);
    g_clear_pointer(&journal->rows, g_free);
    journal->own_change_cut = -1;
    journal->none_nested = false;
}

void db_cache_put(GHashTable *cache, void *key, void *value)
{
    if (g_hash_table_size(cache) >= 8192)
        g_hash_table_remove_all(cache);
    g_hash_table_insert(cache, key, value);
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

void journal_enter_briefly(struct journal *journal)
{
    blocking_lock(&journal->lock);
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
    blocking_lock(&journal->lock);
    log_error(LOG_INFO, db_commit_deferred(journal));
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
        redo_prepare_commit(journal, journal->redo, defers);
    db_execute(journal, "COMMIT", DB_VALUES());
    return !journal->failure;
}

struct error *journal_end_transaction(struct journal *journal, struct error *error)
{
    const struct tree_observer *observer = &journal->observer;
    db_count_new_version(journal);
    bool open = journal->changing;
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
        journal->id_bound = 0;
    }
    if (observer->ended)
        observer->ended(observer->context, !error);
    return error;
}

struct error *journal_leave(struct journal *journal, struct error *error)
{
    if (journal->is_side && !sqlite3_get_autocommit(journal->db)) {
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
