/* The state directory, and opening its database. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/log.h"
#include "journal/backlog.h"
#include "journal/damage.h"
#include "journal/db.h"
#include "journal/flusher.h"
#include "journal/redo.h"
#include "journal/references.h"
#include "journal/reserve.h"
#include "journal/rows.h"
#include "journal/schema.h"
#include "journal/torn_seals.h"
#include "journal/wal.h"

#define SET_PAGE_SIZE "PRAGMA page_size = " G_STRINGIFY(JOURNAL_PAGE_SIZE) ";"

static const char pragmas[] = SET_PAGE_SIZE
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF;"
    "PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 67108864;" SET_SMALL_CACHE;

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
static struct error *take_lock(const char *directory, int *fd)
{
    g_autofree char *path = g_build_filename(directory, "lock", NULL);
    *fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (*fd < 0)
        return error_system(errno, "%s", path);
    /* A daemon that was just killed or unmounted may need a moment to let go. */
    for (int tries = 0; flock(*fd, LOCK_EX | LOCK_NB); tries++) {
        if (tries == 100)
            return error_new(ERROR_IN_USE,
                             "another stagefs is using the state directory %s: unmount it or let "
                             "it end, or choose another with -o state=DIR",
                             directory);
        clock_sleep(20 * MILLISECOND);
    }
    return NULL;
}

/* Gives 0 for a database that is still empty. */
static struct error *check_format(struct journal *journal, int64_t *format)
{
    int64_t application = DB_NUMBER(journal, "PRAGMA application_id");
    *format = DB_NUMBER(journal, "PRAGMA user_version");
    bool empty = DB_NUMBER(journal, "SELECT count(*) FROM sqlite_schema") == 0;
    TRY(journal_end_transaction(journal, NULL));
    if (empty && *format == 0)
        return NULL;
    if (application != JOURNAL_APPLICATION_ID || *format < 1)
        return error_new(ERROR_DAMAGED,
                         "%s is not a stagefs journal: choose another directory with -o state=DIR",
                         db_path(journal));
    if (*format > JOURNAL_FORMAT)
        return error_new(ERROR_INVALID,
                         "%s has format %" PRId64 ", and this stagefs knows formats up to %d: "
                         "upgrade stagefs",
                         db_path(journal), *format, JOURNAL_FORMAT);
    return NULL;
}

static struct error *connect_to_write(struct journal *journal, int64_t *format)
{
    return db_connect(journal, "", SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE)
               ?: check_format(journal, format);
}

static bool has_bytes(const struct journal *journal, const char *name)
{
    g_autofree char *path = g_build_filename(journal_directory(journal), name, NULL);
    struct stat status;
    return stat(path, &status) == 0 && status.st_size > 0;
}

/* SQLite would delete a log that has no database. */
static struct error *refuse_lost_database(const struct journal *journal)
{
    if (has_bytes(journal, "journal.db") ||
        !(has_bytes(journal, "journal.db-wal") || has_bytes(journal, "spool")))
        return NULL;
    return error_new(ERROR_DAMAGED,
                     "%s has a spool but has lost its journal.db. Move the directory aside, as the "
                     "spool may hold unpublished files, and mount with -o takeover to rebuild from "
                     "the store",
                     journal_directory(journal));
}

static struct error *is_behind(struct journal *journal, int64_t format,
                               const struct flush_mark *mark, bool *behind)
{
    *behind = format ? journal_is_behind(journal, mark) : mark->flushes > 0;
    return journal_end_transaction(journal, NULL);
}

/* What is left of the log may be older than pages that had moved into the database. */
static struct error *keep_damaged(struct journal *journal, const struct flush_mark *mark,
                                  int64_t *format)
{
    g_autofree char *verdict = DB_TEXT(journal, "PRAGMA integrity_check(1)");
    if (g_strcmp0(verdict, "ok") != 0)
        db_fail_damaged(journal, "it has lost flushed changes, and the rest does not fit together");
    TRY(journal_end_transaction(journal, NULL));
    g_autofree char *name = damaged_copy_name(mark);
    db_disconnect(journal);
    return damage_keep_copy(journal, name) ?: connect_to_write(journal, format);
}

static struct error *undo_torn_seals(struct journal *journal, GArray *torn, int64_t *format)
{
    int64_t frames = 0;
    TRY(torn_seals_find(journal, torn, &frames));
    if (torn->len == 0)
        return NULL;
    db_disconnect(journal);
    TRY(torn_seals_undo(journal, frames) ?: connect_to_write(journal, format));
    g_array_set_size(torn, 0);
    return *format ? torn_seals_find(journal, torn, &frames) ?: torn_seals_set_aside(journal, torn)
                   : NULL;
}

/* Entries may have taken references in the name of their process, which has ended. */
static struct error *replay_redo_log(struct journal *journal, struct redo *redo)
{
    struct error *error = references_open(journal);
    tree_add_functions(journal);
    rows_watch(journal);
    db_become_sole_writer(journal, redo);
    references_drop_all(journal);
    return error_first(error, journal_end_transaction(journal, NULL));
}

static struct error *open_database(struct journal *journal)
{
    struct flush_mark mark = flush_mark_read(journal_directory(journal));
    g_autoptr(GArray) torn = g_array_new(FALSE, FALSE, sizeof(int64_t));
    int64_t format;
    bool behind;
    struct redo *redo;
    TRY(refuse_lost_database(journal) ?: connect_to_write(journal, &format));
    TRY(is_behind(journal, format, &mark, &behind));
    if (behind)
        TRY(keep_damaged(journal, &mark, &format));
    if (format == 1)
        TRY(undo_torn_seals(journal, torn, &format));
    TRY(db_script(journal, pragmas));
    if (format < JOURNAL_FORMAT)
        TRY(format ? schema_migrate(journal) : schema_create(journal));
    reserve_open(journal);
    TRY(redo_open(journal, true, &redo) ?: replay_redo_log(journal, redo));
    backlog_open(journal);
    if (behind)
        damage_record(journal, &mark);
    torn_seals_report(journal, torn);
    return journal_end_transaction(journal, NULL);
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
    int lock_fd;
    struct error *error = take_lock(directory, &lock_fd);
    struct journal *journal = db_new(directory, lock_fd);
    return hand_over(journal, error ?: open_database(journal), result);
}

/* What a killed daemon has left in the redo log is replayed into a copy. */
static struct error *catch_up_with_redo_log(struct journal *journal)
{
    struct redo *redo;
    TRY(redo_open(journal, false, &redo));
    struct error *error = redo_has_entries(redo) ? db_switch_to_copy(journal) : NULL;
    if (!error && redo_has_entries(redo))
        return replay_redo_log(journal, redo);
    redo_close(redo);
    return error;
}

/* Beside a daemon, SQLite's shared index keeps reads consistent. Without one, that index would be
 * rebuilt on the disk, so it is kept in memory, and the lock keeps a daemon from starting. */
static struct error *connect_to_read(struct journal *journal, bool in_use)
{
    const char *alone = has_bytes(journal, "journal.db-wal") ? "vfs=unix-none" : "immutable=1";
    TRY(db_connect(journal, in_use ? "" : alone, SQLITE_OPEN_READONLY));
    if (!in_use)
        TRY(db_script(journal, "PRAGMA locking_mode = EXCLUSIVE"));
    struct flush_mark mark = flush_mark_read(journal_directory(journal));
    int64_t format;
    bool behind;
    TRY(check_format(journal, &format) ?: is_behind(journal, format, &mark, &behind));
    if (behind)
        log_say(LOG_WARNING,
                "the journal %s is damaged: it has lost changes that were flushed. A mount sets "
                "aside what is left of them",
                db_path(journal));
    if (format == JOURNAL_FORMAT && !in_use)
        TRY(catch_up_with_redo_log(journal));
    if (format && format < JOURNAL_FORMAT)
        TRY(db_switch_to_copy(journal) ?: schema_migrate(journal));
    return db_script(journal, "PRAGMA query_only = ON");
}

struct error *journal_open_to_read(const char *directory, struct journal **result)
{
    g_autofree char *lock = g_build_filename(directory, "lock", NULL);
    int lock_fd = open(lock, O_RDONLY | O_CLOEXEC);
    bool in_use = lock_fd >= 0 && flock(lock_fd, LOCK_SH | LOCK_NB);
    struct journal *journal = db_new(directory, lock_fd);
    return hand_over(journal, connect_to_read(journal, in_use), result);
}

int64_t journal_free_bytes(struct journal *journal)
{
    return DB_NUMBER(journal, "PRAGMA freelist_count") * JOURNAL_PAGE_SIZE;
}

void journal_close(struct journal *journal)
{
    if (!journal)
        return;
    journal_stop_flusher(journal);
    db_disconnect(journal);
    reserve_close(journal);
    db_free(journal);
}

void journal_remove_scratch(const char *directory)
{
    g_autoptr(GDir) files = g_dir_open(directory, 0, NULL);
    for (const char *name; files && (name = g_dir_read_name(files));) {
        g_autofree char *path = g_build_filename(directory, name, NULL);
        unlink(path);
    }
    rmdir(directory);
}
