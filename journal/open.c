/* The state directory, the database's files and their way to the disk. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/db.h"
#include "journal/references.h"
#include "journal/schema.h"

#define LONG_WAL_FRAMES 16384
#define WAL_HEADER 32
#define WAL_FRAME_HEADER 24

static struct error *prepare_directory(const char *directory)
{
    struct statfs filesystem;
    if (g_mkdir_with_parents(directory, 0700) || statfs(directory, &filesystem))
        return error_system(errno, "state directory %s", directory);
    unsigned type = filesystem.f_type;
    if (type == NFS_SUPER_MAGIC || type == CIFS_SUPER_MAGIC || type == SMB2_SUPER_MAGIC ||
        type == FUSE_SUPER_MAGIC)
        return error_new(ERROR_USAGE,
                         "the state directory %s is on a network or FUSE filesystem, where the "
                         "journal is not safe: choose a local disk with -o state=DIR",
                         directory);
    if (chmod(directory, 0700))
        return error_system(errno, "make the state directory %s private", directory);
    return NULL;
}

/* A file of its own, since closing any descriptor of the database would drop SQLite's locks. */
static struct error *take_lock(struct journal *journal)
{
    g_autofree char *path = g_build_filename(journal->directory, "lock", NULL);
    journal->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (journal->lock_fd < 0)
        return error_system(errno, "%s", path);
    /* A daemon that was just killed or unmounted may need a moment to let go. */
    for (int tries = 0; flock(journal->lock_fd, LOCK_EX | LOCK_NB); tries++) {
        if (tries == 100)
            return error_new(ERROR_IN_USE,
                             "another stagefs is using the state directory %s: unmount it, or "
                             "choose another with -o state=DIR",
                             journal->directory);
        g_usleep(20000);
    }
    return NULL;
}

static int note_wal_length(void *context, G_GNUC_UNUSED sqlite3 *db, G_GNUC_UNUSED const char *name,
                           int frames)
{
    struct journal *journal = context;
    if (frames < journal->wal_frames)
        journal->checkpointed_frames = 0;
    journal->wal_frames = frames;
    if (journal->long_wal && journal_wal_is_long(journal))
        pthread_cond_signal(journal->long_wal);
    return SQLITE_OK;
}

/* Gives 0 for a database that is still empty. */
static struct error *check_format(struct journal *journal, int64_t *format)
{
    int64_t application = DB_NUMBER(journal, "PRAGMA application_id");
    *format = DB_NUMBER(journal, "PRAGMA user_version");
    bool empty = DB_NUMBER(journal, "SELECT count(*) FROM sqlite_schema") == 0;
    TRY(journal_commit(journal, NULL));
    if (empty && *format == 0)
        return NULL;
    if (application != JOURNAL_APPLICATION_ID || *format < 1)
        return error_new(ERROR_DAMAGED,
                         "%s is not a stagefs journal: choose another directory with -o state=DIR",
                         journal->path);
    if (*format > JOURNAL_FORMAT)
        return error_new(ERROR_INVALID,
                         "%s has format %" PRId64 ", and this stagefs knows formats up to %d: "
                         "upgrade stagefs",
                         journal->path, *format, JOURNAL_FORMAT);
    return NULL;
}

/* SQLite holds no lock on the log, so a second descriptor is safe. It lets a flush run while other
 * threads use the journal. */
static struct error *open_wal(struct journal *journal)
{
    g_autofree char *path = g_strconcat(journal->path, "-wal", NULL);
    journal->wal_fd = open(path, O_RDWR | O_CLOEXEC);
    AUTO_CLOSE int directory = open(journal->directory, O_RDONLY | O_CLOEXEC);
    if (journal->wal_fd < 0 || directory < 0 || fsync(directory))
        return error_system(errno, "%s", path);
    return NULL;
}

static struct error *connect_database(struct journal *journal)
{
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_URI;
    if (sqlite3_open_v2(journal->path, &journal->db, flags, WAL_BATCH_VFS))
        return db_error(journal);
    /* Checkpoints happen only once content is flushed: see journal_checkpoint. */
    sqlite3_db_config(journal->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_wal_hook(journal->db, note_wal_length, journal);
    sqlite3_busy_timeout(journal->db, 10000);
    int64_t format;
    TRY(check_format(journal, &format));
    TRY(db_script(journal,
                  "PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                  "PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY;"
                  "PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 67108864"));
    if (format < JOURNAL_FORMAT)
        TRY(format ? schema_migrate(journal) : schema_create(journal));
    TRY(references_open(journal));
    backlog_open(journal);
    TRY(journal_commit(journal, NULL));
    journal->sole_writer = true;
    return open_wal(journal);
}

static void disconnect_database(struct journal *journal)
{
    journal->sole_writer = false;
    g_hash_table_remove_all(journal->statements);
    db_forget_caches(journal);
    sqlite3_close(g_steal_pointer(&journal->db));
    scope_close(&journal->wal_fd);
    journal->wal_fd = -1;
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

/* Counting memory takes a global lock at every allocation. */
static void configure_sqlite(void)
{
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    wal_batch_register();
}

static struct journal *journal_new(const char *directory)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure_sqlite);
    struct journal *journal = g_new(struct journal, 1);
    *journal = (struct journal){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .directory = g_strdup(directory),
        .path = g_build_filename(directory, "journal.db", NULL),
        .lock_fd = -1,
        .wal_fd = -1,
        .statements = g_hash_table_new_full(NULL, NULL, NULL, finalize),
        .tree_paths = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .place_paths = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .place_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .busy_paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    return journal;
}

static struct error *hand_over(struct journal *journal, struct error *error,
                               struct journal **result)
{
    if (error)
        journal_close(journal);
    else
        *result = journal;
    return error;
}

struct error *journal_open(const char *directory, struct journal **result)
{
    TRY(prepare_directory(directory));
    struct journal *journal = journal_new(directory);
    struct error *error = take_lock(journal);
    return hand_over(journal, error ? error : connect_database(journal), result);
}

/* Beside a daemon, SQLite's shared index keeps reads consistent. Without one, that index would be
 * rebuilt on the disk, so it is kept in memory, and the lock keeps a daemon from starting. */
static struct error *connect_to_read(struct journal *journal)
{
    g_autofree char *lock = g_build_filename(journal->directory, "lock", NULL),
                    *wal = g_strconcat(journal->path, "-wal", NULL);
    journal->lock_fd = open(lock, O_RDONLY | O_CLOEXEC);
    bool in_use = journal->lock_fd >= 0 && flock(journal->lock_fd, LOCK_SH | LOCK_NB);
    g_autofree char *escaped = g_uri_escape_string(journal->path, "/", FALSE);
    g_autofree char *uri = g_strconcat("file:", escaped,
                                       in_use              ? ""
                                       : access(wal, F_OK) ? "?immutable=1"
                                                           : "?vfs=unix-none",
                                       NULL);
    if (sqlite3_open_v2(uri, &journal->db,
                        SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, NULL))
        return db_error(journal);
    sqlite3_db_config(journal->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_busy_timeout(journal->db, 10000);
    if (!in_use)
        TRY(db_script(journal, "PRAGMA locking_mode = EXCLUSIVE"));
    int64_t format;
    TRY(check_format(journal, &format));
    return format && format < JOURNAL_FORMAT ? schema_migrate_copy(journal) : NULL;
}

struct error *journal_open_to_read(const char *directory, struct journal **result)
{
    struct journal *journal = journal_new(directory);
    return hand_over(journal, connect_to_read(journal), result);
}

struct error *journal_open_view(const struct journal *journal, struct journal **result)
{
    struct journal *view = journal_new(journal->directory);
    view->is_view = true;
    int code =
        sqlite3_open_v2(view->path, &view->db, SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX, NULL)
            ?: sqlite3_busy_timeout(view->db, 10000);
    return hand_over(view, code ? db_error(view) : NULL, result);
}

void journal_close(struct journal *journal)
{
    if (!journal)
        return;
    disconnect_database(journal);
    scope_close(&journal->lock_fd);
    g_hash_table_unref(journal->statements);
    g_hash_table_unref(journal->tree_paths);
    g_hash_table_unref(journal->place_paths);
    g_hash_table_unref(journal->place_ids);
    g_hash_table_unref(journal->busy_paths);
    g_free(journal->directory);
    g_free(journal->path);
    g_free(journal);
}

const char *journal_directory(const struct journal *journal)
{
    return journal->directory;
}

struct error *journal_sync(struct journal *journal)
{
    return fdatasync(journal->wal_fd) ? error_system(errno, "flush %s", journal->path) : NULL;
}

int64_t journal_wal_frames(const struct journal *journal)
{
    return journal->wal_frames;
}

void journal_on_long_wal(struct journal *journal, pthread_cond_t *condition)
{
    journal->long_wal = condition;
}

bool journal_wal_is_long(const struct journal *journal)
{
    return journal->wal_frames - journal->checkpointed_frames > LONG_WAL_FRAMES;
}

struct error *journal_checkpoint(struct journal *journal)
{
    journal->checkpointed_frames = journal->wal_frames;
    TRY(db_script(journal, ""));
    if (sqlite3_wal_checkpoint_v2(journal->db, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL))
        return db_error(journal);
    /* The next write may start the log afresh. Do it now, so that wal_frames is true again. */
    setting_set_number(journal, "checkpoints", setting_number(journal, "checkpoints") + 1);
    return journal_commit(journal, NULL);
}

/* A log that is cut after any commit is a valid log of the time of that commit. */
struct error *journal_rewind(struct journal *journal, int64_t wal_frames)
{
    int64_t page_size = DB_NUMBER(journal, "PRAGMA page_size");
    TRY(journal_commit(journal, NULL));
    AUTO_CLOSE int wal = dup(journal->wal_fd);
    disconnect_database(journal);
    g_autofree char *index = g_strconcat(journal->path, "-shm", NULL);
    if ((unlink(index) && errno != ENOENT) ||
        ftruncate(wal, WAL_HEADER + wal_frames * (WAL_FRAME_HEADER + page_size)) || fsync(wal))
        return error_system(errno, "rewind %s", journal->path);
    return connect_database(journal);
}
