#include "journal/reserve.h"

#include <errno.h>
#include <fcntl.h>

#include "base/scope.h"
#include "journal/db.h"
#include "journal/queue.h"
#include "journal/wal.h"

/* A transaction of a commit may change two pages of their own for each of its inodes. */
G_STATIC_ASSERT(COMMIT_SIZE <= RESERVE_IN_LOG / (2 * JOURNAL_PAGE_SIZE));

#define LARGEST_MARGIN (24 * MIB)
/* The database is looked at again after so many changed rows. */
#define ROWS_BETWEEN_LOOKS 256
/* The database grows, and the log is looked at, in such steps. */
#define GROWTH (256 * KIB)

struct reserve {
    bool is_open;
    int database_fd, log_fd;
    int64_t in_log, margin; /* for this disk */
    int64_t log_end;        /* of its last frame, or -1 if only the file's size tells */
    bool log_is_short;

    bool was_whole; /* at the last look, unless SQLite has committed since */
    int64_t backlog;
    int64_t looked_at, counted_at; /* SQLite's count of changed rows */
};

static struct reserve *reserve_of(struct journal *journal)
{
    return DB_MEMORY(journal, STATE_RESERVE, struct reserve);
}

static int64_t size_of(const struct statvfs *disk)
{
    return (int64_t)(disk->f_blocks * disk->f_frsize);
}

int64_t reserve_margin(const struct statvfs *disk)
{
    return MIN(LARGEST_MARGIN, size_of(disk) / 8);
}

void reserve_open(struct journal *journal)
{
    g_autofree char *log = g_strconcat(db_path(journal), "-wal", NULL);
    struct statvfs disk = {0};
    bool has_size = statvfs(journal_directory(journal), &disk) == 0 && disk.f_blocks > 0;
    *reserve_of(journal) = (struct reserve){
        .is_open = true,
        .database_fd = open(db_path(journal), O_WRONLY | O_CLOEXEC),
        .log_fd = open(log, O_WRONLY | O_CLOEXEC),
        .in_log = has_size ? MIN(RESERVE_IN_LOG, size_of(&disk) / 3) : RESERVE_IN_LOG,
        .margin = reserve_margin(&disk),
        .log_end = -1,
        .counted_at = -ROWS_BETWEEN_LOOKS};
}

void reserve_close(struct journal *journal)
{
    struct reserve *self = reserve_of(journal);
    g_assert(!db_handle(journal)); /* closing the database would drop SQLite's locks */
    if (!self->is_open)
        return;
    scope_close(&self->database_fd);
    scope_close(&self->log_fd);
}

/* The log. */

static bool renew_log(struct journal *journal, struct reserve *self)
{
    self->log_is_short =
        !wal_reserve(db_handle(journal), self->log_fd, self->log_end, self->in_log);
    return !self->log_is_short;
}

void reserve_note_commit(struct journal *journal, int64_t frames)
{
    struct reserve *self = reserve_of(journal);
    int64_t step = self->log_end / GROWTH;
    self->log_end = wal_length(frames);
    self->was_whole = false;
    if (self->log_is_short || self->log_end / GROWTH != step)
        renew_log(journal, self);
}

bool reserve_covers_log(struct journal *journal)
{
    struct reserve *self = reserve_of(journal);
    return self->is_open && self->in_log == RESERVE_IN_LOG && renew_log(journal, self);
}

bool reserve_log_is_short(struct journal *journal)
{
    return reserve_of(journal)->log_is_short;
}

/* The database. */

static int64_t file_size(const struct reserve *self)
{
    return lseek(self->database_fd, 0, SEEK_END);
}

/* With the pages that only the log has, and those of the running transaction. */
static int64_t size_of_pages(struct journal *journal)
{
    return DB_NUMBER(journal, "PRAGMA page_count") * JOURNAL_PAGE_SIZE;
}

/* SQLite cuts the file to whole chunks, and a chunk's size is an int. */
void reserve_prepare_backfill(struct journal *journal)
{
    int64_t size = file_size(reserve_of(journal)), chunks = size / GIB + 1;
    int chunk = size > size_of_pages(journal) ? (int)((size + chunks - 1) / chunks) : 0;
    sqlite3_file_control(db_handle(journal), "main", SQLITE_FCNTL_CHUNK_SIZE, &chunk);
}

/* The file never shrinks, so most of the margin stays free: content could otherwise never pass
 * through the disk again. */
static bool extend(const struct reserve *self, int64_t from, int64_t to)
{
    struct statvfs disk;
    if (from < 0 || fstatvfs(self->database_fd, &disk) ||
        (int64_t)(disk.f_bavail * disk.f_frsize) < to - from + self->margin / 4 * 3)
        return false;
    return (!fallocate(self->database_fd, FALLOC_FL_KEEP_SIZE, from, to - from) ||
            errno == EOPNOTSUPP) &&
           !ftruncate(self->database_fd, to);
}

/* An inode counts for each queued cut that has it. Counting reads the whole backlog, so a long one
 * is counted seldom. No change adds an inode to it with fewer than two rows. */
static int64_t bound_of_backlog(struct journal *journal, struct reserve *self)
{
    if (self->looked_at - self->counted_at >= ROWS_BETWEEN_LOOKS + self->backlog / 8) {
        self->backlog = DB_NUMBER(journal, "SELECT (SELECT count(*) FROM backlog) + (SELECT "
                                           "count(*) FROM former_nodes WHERE since IS NOT NULL)");
        self->counted_at = self->looked_at;
    }
    return self->backlog + (self->looked_at - self->counted_at) / 2;
}

static bool renew_database(struct journal *journal, struct reserve *self)
{
    int64_t fixed = RESERVE_IN_DATABASE * self->in_log / RESERVE_IN_LOG; /* less on a small disk */
    int64_t ahead = fixed + RESERVE_FOR_INODE * bound_of_backlog(journal, self);
    int64_t lacking = ahead - journal_free_bytes(journal);
    int64_t wanted = size_of_pages(journal) + MAX(lacking, 0);
    int64_t size = file_size(self);
    return size >= wanted || extend(self, size, (wanted / GROWTH + 2) * GROWTH);
}

/* The log goes through its reserve again and again, so half of that is enough here. */
bool reserve_is_whole(struct journal *journal)
{
    struct reserve *self = reserve_of(journal);
    int64_t rows = sqlite3_total_changes64(db_handle(journal));
    if (self->was_whole && rows - self->looked_at < ROWS_BETWEEN_LOOKS)
        return true;
    self->looked_at = rows;
    bool has_log =
        renew_log(journal, self) || wal_owns(self->log_fd, self->log_end + self->in_log / 2);
    self->was_whole = renew_database(journal, self) && has_log && !journal_has_failed(journal);
    return self->was_whole;
}
