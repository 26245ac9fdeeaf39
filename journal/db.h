/* The connection and its statements, for the files of this directory only. What a module keeps here
 * is under the journal's lock because it must change together with that module's rows. */
#pragma once

#include <sqlite3.h>
#include <stdatomic.h>

#include "journal/events.h"
#include "journal/tree.h"

/* From so many frames on, the log is moved into the database. */
#define LONG_LOG 16384

struct journal {
    pthread_mutex_t readers_lock; /* a leaf, for those who wait in journal_try_enter */
    pthread_cond_t readable;
    atomic_int waiting_readers;

    pthread_mutex_t lock;
    char *directory, *path;
    int lock_fd;
    sqlite3 *db;
    GHashTable *statements; /* by the address of their text */
    bool sole_writer, is_side, changing;
    bool defers;       /* its holder commits to the redo log */
    struct redo *redo; /* NULL unless it is the sole writer */
    struct error *failure;
    struct error *damage; /* the first that was found */
    bool is_behind;       /* its flush mark; only for a reader, since a writer makes up for it */
    struct flusher *flusher;

    /* Caches, which db_forget_caches drops after a rollback or a failed read. */
    struct rows *rows;                   /* rows.c; may be NULL */
    GHashTable *tree_paths;              /* tree.c */
    GHashTable *place_paths, *place_ids; /* places.c */
    bool none_nested;                    /* nested.c: only the root has the name .stagefs */
    int64_t own_change_cut;              /* backlog.c: the cut for which a user's change is noted */
    GPtrArray *targets;                  /* operations.c: promotion_targets, or NULL */

    /* settings.c */
    int64_t next_id, id_bound;
    /* backlog.c */
    int64_t cut;                       /* the number of the next cut */
    int64_t first_change, last_change; /* steady times; 0 while nothing is dirty */
    int64_t uncut;                     /* inodes that have turned dirty since the last cut */
    struct wakeup *changed;
    /* versions.c */
    int64_t uncounted; /* a version of this transaction: see version_add */
    int64_t layout_epoch;
    /* tree.c */
    struct tree_observer observer;
    bool behind_kernel; /* the running transaction is */
    /* watches.c */
    GHashTable *busy_paths;
    GQueue watches;
};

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

/* For rows of parent, name, alias and ino. */
GPtrArray *db_entries(struct journal *journal, sqlite3_stmt *row);
/* For rows in the shape of history's. */
void db_visit_events(struct journal *journal, sqlite3_stmt *row, event_visitor *visit,
                     void *context);
/* Visits (after, last] in pages of this many events. With `inodes`, a JSON array that each page
 * parses again, it leaves out those of other inodes that are no renames. */
#define HISTORY_PAGE 1024
void db_visit_history(struct journal *journal, int64_t after, int64_t last, const char *inodes,
                      event_visitor *visit, void *context);
GBytes *db_bytes(sqlite3_stmt *row, int column);

/* Runs statements outside of any transaction. Nothing may be uncommitted. */
struct error *db_script(struct journal *journal, const char *script);

/* Has SQLite commit what is in the redo log, and defers no more. Nothing may be uncommitted. */
struct error *db_commit_deferred(struct journal *journal);

/* For a reader that has to make changes: goes on with a temporary copy of the database. */
struct error *db_switch_to_copy(struct journal *journal);

/* Describes SQLite's last error, with the way out. */
struct error *db_error(struct journal *journal);

/* Keeps a failure that SQLite cannot see, such as a loop in the tree. */
void db_fail_damaged(struct journal *journal, const char *what);

/* Before a commit: see version_add. */
void db_count_new_version(struct journal *journal);

void db_forget_caches(struct journal *journal);

/* Keeps a cache of directories small. */
void db_cache_put(GHashTable *cache, void *key, void *value);
