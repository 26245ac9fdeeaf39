#include "journal/wal.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mman.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/io.h"

/* The lowest bit of the magic number says that checksums take their words as big-endian. */
#define MAGIC 0x377f0682
#define LOG_FORMAT 3007000
/* The index grows by regions. */
#define REGION_SIZE 32768
#define REGION_FRAMES 4096
/* A log has an eighth more than its reserve. It takes more only if that leaves enough free, and
 * otherwise has to start afresh. */
#define LAPS_IN_RESERVE 8
#define LEFT_FREE (32 * MIB)

/* All numbers are big-endian. */
struct header {
    uint32_t magic, version, page_size, sequence, salt[2], sum[2];
};

struct frame {
    uint32_t number, commit, salt[2], sum[2];
    uint32_t page[JOURNAL_PAGE_SIZE / 4];
};

int64_t wal_length(int64_t frames)
{
    return (int64_t)sizeof(struct header) + frames * (int64_t)sizeof(struct frame);
}

int64_t wal_space(int fd)
{
    struct stat log;
    struct statvfs disk;
    if (fstat(fd, &log) || fstatvfs(fd, &disk))
        return 0;
    return log.st_blocks * 512 + (int64_t)(disk.f_bavail * disk.f_frsize);
}

bool wal_owns(int fd, int64_t bytes)
{
    struct stat log;
    return fstat(fd, &log) == 0 && log.st_blocks * 512 >= bytes;
}

static bool allocate(int fd, int64_t size, int64_t left_free)
{
    return wal_space(fd) >= size + left_free &&
           (fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) == 0 || errno == EOPNOTSUPP);
}

/* SQLite leaves holes in it where the disk's blocks are smaller than a page. */
static bool allocate_region(sqlite3 *db, int number)
{
    sqlite3_file *file;
    volatile void *region;
    return !sqlite3_file_control(db, "main", SQLITE_FCNTL_FILE_POINTER, &file) &&
           !file->pMethods->xShmMap(file, number, REGION_SIZE, true, &region) &&
           (madvise((void *)region, REGION_SIZE, MADV_POPULATE_WRITE) == 0 || errno == EINVAL);
}

bool wal_reserve(sqlite3 *db, int fd, int64_t end, int64_t room)
{
    struct stat log;
    if (fstat(fd, &log))
        return false;
    end = end < 0 ? log.st_size : end;
    int64_t span = wal_length(REGION_FRAMES), lap = room / LAPS_IN_RESERVE;
    bool owned =
        log.st_blocks * 512 >= end + room ||
        (end < lap ? allocate(fd, lap + room, 0) : allocate(fd, end + lap + room, LEFT_FREE));
    for (int region = (int)(end / span); owned && region <= (end + room) / span + 1; region++)
        owned = allocate_region(db, region);
    return owned;
}

/* The header's sum is where the running checksum is kept. */
static void add_words(struct header *log, const void *data, size_t size)
{
    bool big = GUINT32_FROM_BE(log->magic) & 1;
    uint32_t sum[2] = {GUINT32_FROM_BE(log->sum[0]), GUINT32_FROM_BE(log->sum[1])};
    for (size_t i = 0; i < size / 4; i++) {
        uint32_t word = ((const uint32_t *)data)[i];
        sum[i % 2] += (big ? GUINT32_FROM_BE(word) : GUINT32_FROM_LE(word)) + sum[1 - i % 2];
    }
    log->sum[0] = GUINT32_TO_BE(sum[0]);
    log->sum[1] = GUINT32_TO_BE(sum[1]);
}

static void begin_sum(struct header *log)
{
    log->sum[0] = log->sum[1] = 0;
    add_words(log, log, offsetof(struct header, sum));
}

static void add_frame(struct header *log, const struct frame *frame)
{
    add_words(log, frame, offsetof(struct frame, salt));
    add_words(log, frame->page, sizeof frame->page);
}

static bool read_frame(int fd, int64_t index, struct frame *frame)
{
    return pread(fd, frame, sizeof *frame, wal_length(index)) == sizeof *frame;
}

struct error *wal_rewrite(int fd, int64_t frames)
{
    struct header found = {0};
    struct frame frame;
    int64_t count = 0;
    bool has_header = pread(fd, &found, sizeof found, 0) == sizeof found;
    struct header log = found;
    begin_sum(&log);
    if (has_header && memcmp(&log, &found, sizeof log) == 0) {
        TRY(io_write_at(fd, &found, sizeof found, 0));
        for (; read_frame(fd, count, &frame); count++) {
            add_frame(&log, &frame);
            if (memcmp(frame.salt, log.salt, sizeof log.salt) != 0 ||
                memcmp(frame.sum, log.sum, sizeof log.sum) != 0)
                break;
            TRY(io_write_at(fd, &frame, sizeof frame, wal_length(count)));
        }
    }
    return count >= frames ? NULL : error_new(ERROR_DAMAGED, "the disk has lost a part of it");
}

/* Both words change whenever the log starts afresh, so one of them may be the damage. */
static bool salts_agree(const uint32_t *one, const uint32_t *other)
{
    return one[0] == other[0] || one[1] == other[1];
}

/* The log's beginning may be destroyed, but no frame of an earlier log comes before one of this. */
static void find_salt(int fd, struct header *log)
{
    struct frame frame, next;
    for (int64_t i = 0; read_frame(fd, i, &frame) && read_frame(fd, i + 1, &next); i++)
        if (frame.number && memcmp(frame.salt, next.salt, sizeof frame.salt) == 0) {
            memcpy(log->salt, frame.salt, sizeof log->salt);
            return;
        }
}

struct error *wal_mend(int from, int to)
{
    struct header log = {.magic = GUINT32_TO_BE(MAGIC),
                         .version = GUINT32_TO_BE(LOG_FORMAT),
                         .page_size = GUINT32_TO_BE(JOURNAL_PAGE_SIZE)};
    struct frame frame;
    find_salt(from, &log);
    begin_sum(&log);
    TRY(io_write_at(to, &log, sizeof log, 0));
    for (int64_t index = 0, count = 0; read_frame(from, index, &frame); index++) {
        if (!frame.number || !salts_agree(frame.salt, log.salt))
            continue;
        add_frame(&log, &frame);
        memcpy(frame.salt, log.salt, sizeof log.salt);
        memcpy(frame.sum, log.sum, sizeof log.sum);
        TRY(io_write_at(to, &frame, sizeof frame, wal_length(count++)));
    }
    return NULL;
}
