/* The connection, its statements and its transactions, for the files of this directory. All is
 * called with the journal's lock, or before another thread has the journal. */
#pragma once

#include <sqlite3.h>

#include "journal/journal.h"

/* From so many frames on, the log is moved into the database; sooner if the disk is short. */
#define LONG_LOG 16384

/* The kernel caches the file anyway. A small cache reuses its pages, where a large one takes fresh
 * memory for the bytes of every small file, which costs more than reading a page again. */
#define SET_SMALL_CACHE "PRAGMA cache_size = -4096"

/* It is not connected yet. Takes the descriptor, which may be -1. */
struct journal *db_new(const char *directory, int lock_fd);
void db_free(struct journal *journal);
/* Neither changes a byte of the database or its log. `query` is that of a URI, or empty. */
struct error *db_connect(struct journal *journal, const char *query, int flags);
void db_disconnect(struct journal *journal);
/* For a reader that has to make changes: goes on with a temporary copy of the database. */
struct error *db_switch_to_copy(struct journal *journal);

/* Takes the redo log. From now on, no other connection changes the database. */
struct redo;
void db_become_sole_writer(struct journal *journal, struct redo *redo);
bool db_is_sole_writer(const struct journal *journal);

sqlite3 *db_handle(const struct journal *journal);
const char *db_path(const struct journal *journal);

/* What a module keeps in memory, because it must change together with that module's rows. Each slot
 * belongs to one file. Caches are dropped after a rollback or a failed read. */
enum db_slot {
    CACHE_ROWS,
    CACHE_TREE_PATHS,
    CACHE_NONE_NESTED,
    CACHE_PLACE_PATHS,
    CACHE_PLACE_IDS,
    CACHE_OWN_CHANGE,
    CACHE_NO_TARGETS,
    CACHE_ID_BOUND,
    CACHE_QUEUE_TAIL,
    CACHE_MARKER_GLOBS,
    DB_CACHES,
    STATE_NEXT_ID = DB_CACHES,
    STATE_BACKLOG,
    STATE_QUEUE_BOUND,
    STATE_VERSIONS,
    STATE_BUSY_PATHS,
    STATE_WATCHES,
    STATE_FLUSHER,
    STATE_RESERVE,
    DB_SLOTS
};

/* A slot holds zeros or an empty table at first, and needs no lock once it has been used. Tables
 * own their paths. */
void *db_memory(struct journal *journal, enum db_slot slot, size_t size);
#define DB_MEMORY(journal, slot, type) ((type *)db_memory(journal, slot, sizeof(type)))
GHashTable *db_paths_by_number(struct journal *journal, enum db_slot slot);
GHashTable *db_numbers_by_path(struct journal *journal, enum db_slot slot);
void db_forget(struct journal *journal, enum db_slot slot);
void db_forget_caches(struct journal *journal);
/* A cache of directories starts afresh at this size. */
#define MOST_CACHED_PATHS 8192

struct db_value {
    int type;
    int64_t number; /* or a blob's size */
    const void *data;
};

#define INT(value) ((struct db_value){SQLITE_INTEGER, (value), NULL})
#define ID(value) ((struct db_value){(value) ? SQLITE_INTEGER : SQLITE_NULL, (value), NULL})
#define TEXT(value) ((struct db_value){SQLITE_TEXT, 0, (value)})
#define BLOB(value, size) ((struct db_value){SQLITE_BLOB, (int64_t)(size), (value)})
#define DB_VALUES(...) ((const struct db_value[]){{0}, ##__VA_ARGS__, {0}} + 1)

/* `sql` must be a literal, and a statement must not be used inside a loop over itself. */
sqlite3_stmt *db_bind(struct journal *journal, const char *sql, const struct db_value *values);
/* Resets the statement at its end. */
bool db_next(struct journal *journal, sqlite3_stmt *row);
void db_execute(struct journal *journal, const char *sql, const struct db_value *values);
void db_change(struct journal *journal, const char *sql, const struct db_value *values);
int64_t db_first_number(struct journal *journal, sqlite3_stmt *row);
char *db_first_text(struct journal *journal, sqlite3_stmt *row);
GArray *db_all_numbers(struct journal *journal, sqlite3_stmt *row);

static inline void db_reset(sqlite3_stmt **row)
{
    sqlite3_reset(*row);
}

#define DB_QUERY(journal, sql, ...) db_bind(journal, sql, DB_VALUES(__VA_ARGS__))
#define DB_RUN(journal, sql, ...) db_change(journal, sql, DB_VALUES(__VA_ARGS__))
#define DB_NUMBER(journal, ...) db_first_number(journal, DB_QUERY(journal, __VA_ARGS__))
#define DB_TEXT(journal, ...) db_first_text(journal, DB_QUERY(journal, __VA_ARGS__))
#define DB_NUMBERS(journal, ...) db_all_numbers(journal, DB_QUERY(journal, __VA_ARGS__))
#define FOR_ROWS(row, journal, ...)                                                                \
    for (__attribute__((cleanup(db_reset))) sqlite3_stmt *row = DB_QUERY(journal, __VA_ARGS__);    \
         db_next(journal, row);)

static inline int64_t db_int(sqlite3_stmt *row, int column)
{
    return sqlite3_column_int64(row, column);
}

static inline const char *db_text(sqlite3_stmt *row, int column)
{
    return (const char *)sqlite3_column_text(row, column);
}

GBytes *db_bytes(sqlite3_stmt *row, int column);

/* Runs statements outside of any transaction. Nothing may be uncommitted. */
struct error *db_script(struct journal *journal, const char *script);
/* Begins a transaction for changes that are not made by DB_RUN. Nothing may be uncommitted. */
struct error *db_begin(struct journal *journal);
/* Gives the running transaction a large cache, as db_begin does. It is for one that makes SQLite's
 * log long, where each page that is read again costs a search through that. */
void db_widen_cache(struct journal *journal);

/* Only takes the lock. The next commit takes the redo log in. */
void db_enter(struct journal *journal);
/* Has SQLite commit what is in the redo log, and defers no more. Nothing may be uncommitted. */
struct error *db_commit_deferred(struct journal *journal);

/* Describes SQLite's last error, with the way out. */
struct error *db_error(struct journal *journal);
/* Keeps that as the transaction's failure. */
void db_fail(struct journal *journal);
/* Keeps a failure that SQLite cannot see, such as a loop in the tree. */
void db_fail_damaged(struct journal *journal, const char *what);
/* For damage that a connection of the caller's own has met. Needs no lock. */
struct error *db_note_damage(struct journal *journal, const char *what);
/* The first damage that any connection has found, or NULL. */
const struct error *db_damage(const struct journal *journal);
