#include "tests/core/compiled.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/scope.h"
#include "tests/core/disk.h"
#include "tests/core/run.h"

#define CONNECTIONS 10
#define MOST_TEXTS 1024
#define TEMPORARY "CREATE TEMP TABLE"
#define VFS "core"
#define OPEN_FLAGS (SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE)

/* The product's constant texts, by their addresses. Runs and their parent share this. */
static struct {
    const char *_Atomic texts[MOST_TEXTS];
} * wanted;
static GHashTable *numbers; /* of the texts that the parent has seen, from 1 */
static unsigned known;

/* Its file lies behind a symbolic link, which a run points at one of its state directories. */
static struct connection {
    sqlite3 *db;
    sqlite3_stmt *statements[MOST_TEXTS];
    bool is_lent[MOST_TEXTS];
    const char *tails[MOST_TEXTS];
} connections[CONNECTIONS];
static unsigned taken;

static sqlite3_vfs vfs;
static GBytes *model_file;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
extern const char __executable_start[], edata[];
__typeof__(sqlite3_open_v2) __real_sqlite3_open_v2;
__typeof__(sqlite3_prepare_v2) __wrap_sqlite3_prepare_v2;
__typeof__(sqlite3_prepare_v3) __real_sqlite3_prepare_v3, __wrap_sqlite3_prepare_v3;
__typeof__(sqlite3_exec) __real_sqlite3_exec, __wrap_sqlite3_exec;
__typeof__(sqlite3_finalize) __real_sqlite3_finalize, __wrap_sqlite3_finalize;
__typeof__(sqlite3_close) __real_sqlite3_close, __wrap_sqlite3_close;

static struct connection *connection_of(const sqlite3 *db)
{
    for (unsigned i = 0; i < taken; i++)
        if (db && connections[i].db == db)
            return &connections[i];
    return NULL;
}

/* Gives its number, or 0 if it is not known yet. SQLite carries out a pragma as it compiles it. */
static unsigned want(const char *sql)
{
    if (!wanted || sql < __executable_start || sql >= edata || g_str_has_prefix(sql, "PRAGMA"))
        return 0;
    unsigned number = GPOINTER_TO_UINT(g_hash_table_lookup(numbers, sql));
    for (unsigned i = known; !number && i < MOST_TEXTS; i++) {
        const char *other = NULL;
        if (atomic_compare_exchange_strong(&wanted->texts[i], &other, sql) || other == sql)
            break;
    }
    return number;
}

int __wrap_sqlite3_prepare_v3(sqlite3 *db, const char *sql, int size, unsigned flags,
                              sqlite3_stmt **statement, const char **tail)
{
    struct connection *connection = connection_of(db);
    unsigned number = size < 0 ? want(sql) : 0;
    if (!connection || !number || !connection->statements[number - 1] ||
        connection->is_lent[number - 1])
        return __real_sqlite3_prepare_v3(db, sql, size, flags, statement, tail);
    *statement = connection->statements[number - 1];
    connection->is_lent[number - 1] = true;
    if (tail)
        *tail = connection->tails[number - 1];
    return SQLITE_OK;
}

int __wrap_sqlite3_prepare_v2(sqlite3 *db, const char *sql, int size, sqlite3_stmt **statement,
                              const char **tail)
{
    return __wrap_sqlite3_prepare_v3(db, sql, size, 0, statement, tail);
}

int __wrap_sqlite3_finalize(sqlite3_stmt *statement)
{
    struct connection *connection = connection_of(sqlite3_db_handle(statement));
    for (unsigned i = 0; connection && i < known; i++) {
        if (connection->statements[i] == statement) {
            connection->is_lent[i] = false;
            return sqlite3_reset(statement) ?: sqlite3_clear_bindings(statement);
        }
    }
    return __real_sqlite3_finalize(statement);
}

/* A new temporary table would make SQLite compile everything again, so those exist beforehand. */
int __wrap_sqlite3_exec(sqlite3 *db, const char *sql, int (*take)(void *, int, char **, char **),
                        void *context, char **message)
{
    bool is_done = g_str_has_prefix(sql, TEMPORARY) && want(sql) && connection_of(db);
    return is_done ? SQLITE_OK : __real_sqlite3_exec(db, sql, take, context, message);
}

static int disconnect(struct connection *connection)
{
    for (unsigned i = 0; i < known; i++)
        __real_sqlite3_finalize(g_steal_pointer(&connection->statements[i]));
    return __real_sqlite3_close(g_steal_pointer(&connection->db));
}

int __wrap_sqlite3_close(sqlite3 *db)
{
    return connection_of(db) ? disconnect(connection_of(db)) : __real_sqlite3_close(db);
}

static char *link_of(const struct connection *connection)
{
    return g_strdup_printf(RUN_DIRECTORY "/connection-%td", connection - connections);
}

static void connect_to_model(struct connection *connection)
{
    g_autofree char *link = link_of(connection), *path = g_build_filename(link, "journal.db", NULL);
    if (symlink(".", link) || __real_sqlite3_open_v2(path, &connection->db, OPEN_FLAGS, VFS) ||
        sqlite3_db_config(connection->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) ||
        __real_sqlite3_exec(connection->db,
                            "PRAGMA temp_store = MEMORY; SELECT 1 FROM sqlite_schema", NULL, NULL,
                            NULL))
        g_error("%s: %s", path, sqlite3_errmsg(connection->db));
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void connect_all(void)
{
    g_autofree char *before = g_get_current_dir(), *directory = run_make_directory();
    if (chdir(directory) ||
        !g_file_set_contents_full("journal.db", g_bytes_get_data(model_file, NULL),
                                  (gssize)g_bytes_get_size(model_file), 0, 0600, NULL))
        g_error("cannot write to %s", directory);
    for (struct connection *connection = connections; connection < connections + CONNECTIONS;
         connection++) {
        disconnect(connection);
        connect_to_model(connection);
        for (unsigned i = 0; i < known; i++)
            if (g_str_has_prefix(wanted->texts[i], TEMPORARY))
                __real_sqlite3_exec(connection->db, wanted->texts[i], NULL, NULL, NULL);
    }
    if (chdir(before))
        g_error("cannot return to %s", before);
    disk_remove(directory);
}

/* A statement that does not compile here is left to each run. */
void compiled_update(void)
{
    unsigned first = known;
    if (!wanted || known == MOST_TEXTS || !wanted->texts[known])
        return;
    for (; known < MOST_TEXTS && wanted->texts[known]; known++) {
        g_hash_table_insert(numbers, (void *)wanted->texts[known], GUINT_TO_POINTER(known + 1));
        first = g_str_has_prefix(wanted->texts[known], TEMPORARY) ? 0 : first;
    }
    if (first == 0)
        connect_all();
    for (struct connection *connection = connections; connection < connections + CONNECTIONS;
         connection++) {
        for (unsigned i = first; i < known; i++)
            __real_sqlite3_prepare_v3(connection->db, wanted->texts[i], -1,
                                      SQLITE_PREPARE_PERSISTENT, &connection->statements[i],
                                      &connection->tails[i]);
        sqlite3_db_release_memory(connection->db); /* the pages of the model */
    }
}

static int keep_links(G_GNUC_UNUSED sqlite3_vfs *self, const char *name, int size, char *result)
{
    g_strlcpy(result, name, size);
    return SQLITE_OK;
}

void compiled_start(GBytes *empty_journal)
{
    size_t size = g_bytes_get_size(empty_journal);
    char *bytes = g_memdup2(g_bytes_get_data(empty_journal, NULL), size);
    bytes[18] = bytes[19] = 1; /* a file with no log, which a connection could not let go of */
    model_file = g_bytes_new_take(bytes, size);
    vfs = *sqlite3_vfs_find(NULL);
    vfs.zName = VFS;
    vfs.xFullPathname = keep_links;
    sqlite3_vfs_register(&vfs, false);
    numbers = g_hash_table_new(NULL, NULL);
    wanted = mmap(NULL, sizeof *wanted, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

sqlite3 *compiled_connect(const char *path)
{
    struct connection *connection = &connections[taken];
    sqlite3_file *file = NULL;
    if (taken == CONNECTIONS || !connection->db)
        return NULL;
    g_autofree char *link = link_of(connection), *directory = g_path_get_dirname(path);
    taken++;
    REQUIRE(symlink(directory, link) == 0 &&
                !sqlite3_file_control(connection->db, "main", SQLITE_FCNTL_FILE_POINTER, &file) &&
                !file->pMethods->xClose(file) &&
                !vfs.xOpen(&vfs, sqlite3_db_filename(connection->db, "main"), file,
                           OPEN_FLAGS | SQLITE_OPEN_MAIN_DB, NULL),
            "cannot connect to %s", path);
    return connection->db;
}
