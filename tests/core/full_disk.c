#include "tests/core/full_disk.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "base/path.h"
#include "base/scope.h"
#include "tests/core/run.h"

#define PAGE INT64_C(4096)
#define DISK_SIZE (1024 * MIB)

static bool allocates_ahead;
static char *full; /* the directory, without links in its path */
static int64_t capacity, counted;

static int count_file(G_GNUC_UNUSED const char *path, const struct stat *status, int type,
                      G_GNUC_UNUSED struct FTW *position)
{
    counted += type == FTW_F ? status->st_blocks * 512 : 0;
    return 0;
}

static int64_t used(void)
{
    counted = 0;
    nftw(full, count_file, 8, FTW_PHYS);
    return counted;
}

static int64_t available(void)
{
    int64_t left = capacity - used();
    return MAX(left, 0);
}

void full_disk_prepare(void)
{
    allocates_ahead = true;
}

void full_disk_fill(const char *directory, int64_t slack)
{
    full = realpath(directory, NULL);
    capacity = used() + slack;
}

void full_disk_free(void)
{
    full = NULL;
}

/* A filesystem hands out a freed block only once no power cut can give it back to its file. So the
 * other program never had those, and the directory owes it nothing. */
void full_disk_note_power_cut(void)
{
    int64_t owned = full ? used() : 0;
    capacity = MAX(capacity, owned);
}

bool full_disk_holds(const char *path)
{
    g_autofree char *real = full ? realpath(path, NULL) : NULL;
    return real && path_within(real, full);
}

static bool holds_file(int fd)
{
    g_autofree char *link = full ? g_strdup_printf("/proc/self/fd/%d", fd) : NULL;
    g_autofree char *path = link ? g_file_read_link(link, NULL) : NULL;
    return path && path_within(path, full);
}

static int really_allocate(int fd, int mode, off_t offset, off_t size)
{
    return (int)syscall(SYS_fallocate, fd, mode, offset, size);
}

void full_disk_keep(int fd, int64_t bytes)
{
    if (allocates_ahead)
        really_allocate(fd, FALLOC_FL_KEEP_SIZE, 0, bytes);
}

/* Only allocating a page tells whether the file has owned it before. */
static bool take_page(int fd, int64_t start, int64_t *left)
{
    struct stat before, after;
    REQUIRE(!fstat(fd, &before) && !really_allocate(fd, FALLOC_FL_KEEP_SIZE, start, PAGE) &&
                !fstat(fd, &after),
            "cannot allocate in the state directory");
    *left -= (after.st_blocks - before.st_blocks) * 512;
    if (*left < 0)
        really_allocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, PAGE);
    return *left >= 0;
}

ssize_t full_disk_admit(int fd, int64_t offset, size_t size)
{
    if (size == 0 || !holds_file(fd))
        return (ssize_t)size;
    int64_t left = available(), end = offset + (int64_t)size, start = offset / PAGE * PAGE;
    while (start < end && take_page(fd, start, &left))
        start += PAGE;
    errno = ENOSPC;
    return start > offset ? MIN(start, end) - offset : -1;
}

int fallocate(int fd, int mode, off_t offset, off_t size)
{
    if (mode == FALLOC_FL_KEEP_SIZE && !allocates_ahead)
        return 0;
    if (!(mode & FALLOC_FL_PUNCH_HOLE) && full_disk_admit(fd, offset, size) < size)
        return -1;
    return really_allocate(fd, mode, offset, size);
}

static int report(bool is_full, int result, struct statvfs *disk)
{
    if (is_full) {
        disk->f_bsize = disk->f_frsize = PAGE;
        disk->f_blocks = DISK_SIZE / PAGE;
        disk->f_bfree = disk->f_bavail = available() / PAGE;
    }
    return result;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(statvfs) __real_statvfs, __wrap_statvfs;
int __wrap_statvfs(const char *path, struct statvfs *disk)
{
    return report(full_disk_holds(path), __real_statvfs(path, disk), disk);
}

__typeof__(fstatvfs) __real_fstatvfs, __wrap_fstatvfs;
int __wrap_fstatvfs(int fd, struct statvfs *disk)
{
    return report(holds_file(fd), __real_fstatvfs(fd, disk), disk);
}

__typeof__(pwrite) __real_pwrite, __wrap_pwrite;
ssize_t __wrap_pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
    ssize_t fits = full_disk_admit(fd, offset, size);
    return fits < 0 ? -1 : __real_pwrite(fd, bytes, fits, offset);
}

__typeof__(copy_file_range) __real_copy_file_range, __wrap_copy_file_range;
ssize_t __wrap_copy_file_range(int from, off_t *source, int to, off_t *target, size_t size,
                               unsigned flags)
{
    ssize_t fits = full_disk_admit(to, *target, size);
    return fits < 0 ? -1 : __real_copy_file_range(from, source, to, target, fits, flags);
}
/* NOLINTEND(bugprone-reserved-identifier) */
