#include "tests/core/database.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/scope.h"
#include "journal/journal.h"
#include "tests/core/compiled.h"
#include "tests/core/disk.h"
#include "tests/core/full_disk.h"
#include "tests/core/run.h"
#include "tests/core/scheduler.h"

#define FRAME_HEADER 24

static GBytes *empty_journal;

/* SQLite writes each page of its log in two calls. Here those of one transaction become one. */
static struct {
    int fd;
    off_t offset;
    size_t size;
    bool commits; /* with the next page */
    char bytes[256 * 1024];
} frames;

static void write_frames(void)
{
    if (frames.size > 0 && pwrite(frames.fd, frames.bytes, frames.size, frames.offset) < 0)
        run_fail("cannot write to the state directory");
    frames.size = 0, frames.commits = false;
}

static ssize_t write_at(int fd, const void *bytes, size_t size, off_t offset)
{
    if (full_disk_admit(fd, offset, size) < (ssize_t)size)
        return -1;
    if (fd != frames.fd || offset != frames.offset + (off_t)frames.size ||
        frames.size + size > sizeof frames.bytes)
        write_frames();
    if (frames.size == 0 && size != FRAME_HEADER) {
        disk_note_write(fd, offset);
        return pwrite(fd, bytes, size, offset);
    }
    if (frames.size == 0) {
        frames.fd = fd, frames.offset = offset;
        disk_note_write(fd, offset);
    }
    memcpy(frames.bytes + frames.size, bytes, size);
    frames.size += size;
    if (frames.commits)
        write_frames();
    else if (size == FRAME_HEADER) /* its second word is 0 unless it is a transaction's last */
        frames.commits = memcmp((const char *)bytes + 4, "\0\0\0", 4) != 0;
    return (ssize_t)size;
}

static ssize_t read_at(int fd, void *bytes, size_t size, off_t offset)
{
    write_frames();
    return pread(fd, bytes, size, offset);
}

static int close_file(int fd)
{
    write_frames();
    return close(fd);
}

/* All connections are in one process, where SQLite keeps their locks itself. */
static int control_file(int fd, int command, void *argument)
{
    if (command == F_GETLK)
        ((struct flock *)argument)->l_type = F_UNLCK;
    return command == F_GETLK || command == F_SETLK ? 0 : fcntl(fd, command, argument);
}

static void replace_call(const char *name, void (*call)(void))
{
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    g_autofree char *large = g_strconcat(name, "64", NULL);
    vfs->xSetSystemCall(vfs, name, call);
    vfs->xSetSystemCall(vfs, large, call);
}

/* The path in a URI, if it is a journal's. */
static char *journal_in(const char *uri)
{
    return g_str_has_prefix(uri, "file:") && g_str_has_suffix(uri, "journal.db?")
               ? g_uri_unescape_segment(uri + strlen("file:"), strrchr(uri, '?'), NULL)
               : NULL;
}

/* A new journal gets its tables as a copy, unless its daemon may be stopped while it makes them.
 * Returns whether the file has them. */
static bool provide_tables(const char *path)
{
    struct stat status;
    size_t size = g_bytes_get_size(empty_journal);
    if (stat(path, &status) == 0)
        return status.st_size >= (off_t)size;
    if (scheduler_may_stop())
        return false;
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (write(fd, g_bytes_get_data(empty_journal, NULL), size) < 0)
        run_fail("cannot write to the state directory");
    disk_note_flush(fd);
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(sqlite3_open_v2) __real_sqlite3_open_v2, __wrap_sqlite3_open_v2;

int __wrap_sqlite3_open_v2(const char *name, sqlite3 **db, int flags, const char *vfs)
{
    g_autofree char *path = empty_journal && (flags & SQLITE_OPEN_CREATE) ? journal_in(name) : NULL;
    *db = path && provide_tables(path) ? compiled_connect(path) : NULL;
    return *db ? SQLITE_OK : __real_sqlite3_open_v2(name, db, flags, vfs);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static uint64_t make_journal(const char *directory)
{
    struct journal *journal;
    sqlite3 *db;
    scheduler_start(0);
    const struct error *error = journal_open(directory, &journal);
    REQUIRE(!error, "%s", error->message);
    journal_close(journal);
    REQUIRE(!sqlite3_open(g_build_filename(directory, "journal.db", NULL), &db) &&
                !sqlite3_exec(db, "PRAGMA wal_checkpoint(TRUNCATE)", NULL, NULL, NULL),
            "%s", sqlite3_errmsg(db));
    return 0;
}

void database_prepare(void)
{
    g_autofree char *directory = run_make_directory(),
                    *path = g_build_filename(directory, "journal.db", NULL);
    char *bytes = NULL;
    size_t size = 0;
    sqlite3_config(SQLITE_CONFIG_SINGLETHREAD);
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    replace_call("pwrite", (void (*)(void))write_at);
    replace_call("pread", (void (*)(void))read_at);
    replace_call("close", (void (*)(void))close_file);
    replace_call("fcntl", (void (*)(void))control_file);
    run_start(make_journal, directory, NULL);
    if (runs_finish() || !g_file_get_contents(path, &bytes, &size, NULL))
        g_error("cannot make a journal");
    empty_journal = g_bytes_new_take(bytes, size);
    disk_remove(directory);
    compiled_start(empty_journal);
}
