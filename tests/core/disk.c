#include "tests/core/disk.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/scope.h"
#include "tests/core/full_disk.h"
#include "tests/core/run.h"
#include "tests/core/scheduler.h"

#define PAGE ((size_t)4096)

struct durable {
    GByteArray *bytes;
    bool hears_of_writes;
    size_t unchanged; /* so many of the file's first bytes are known to be these */
};

static const char *watched;
static GHashTable *flushed;       /* struct durable by inode number */
static GHashTable *flushed_names; /* from name_key */
static bool is_always_worst;

void disk_watch(const char *directory, bool worst)
{
    is_always_worst = worst;
    flushed_names = g_hash_table_new(g_str_hash, g_str_equal);
    watched = directory;
    flushed = g_hash_table_new(NULL, NULL);
}

/* Keeps the first bytes that are there already. */
static void read_file(int fd, size_t kept, GByteArray *bytes)
{
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    AUTO_CLOSE int reader =
        (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY ? open(link, O_RDONLY | O_CLOEXEC) : -1;
    struct stat status = {0};
    fstat(fd, &status);
    kept = MIN(MIN(kept, bytes->len), (size_t)status.st_size);
    g_byte_array_set_size(bytes, status.st_size);
    if (bytes->len > kept && pread(reader < 0 ? fd : reader, bytes->data + kept, bytes->len - kept,
                                   (off_t)kept) != (ssize_t)(bytes->len - kept))
        run_fail("cannot read a file of the state directory");
}

/* The descriptor that is kept stops the inode's number from being used again. */
static struct durable *durable_of(int fd, ino_t inode)
{
    struct durable *durable = g_hash_table_lookup(flushed, GSIZE_TO_POINTER(inode));
    if (durable)
        return durable;
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    open(link, O_PATH | O_CLOEXEC);
    durable = NEW(struct durable, .bytes = g_byte_array_new());
    g_hash_table_insert(flushed, GSIZE_TO_POINTER(inode), durable);
    return durable;
}

void disk_note_write(int fd, int64_t offset)
{
    struct stat status;
    if (!watched || fstat(fd, &status))
        return;
    struct durable *durable = durable_of(fd, status.st_ino);
    durable->hears_of_writes = true;
    durable->unchanged = MIN(durable->unchanged, (size_t)offset);
}

static char *name_key(const char *directory, const char *name)
{
    struct stat status = {0};
    stat(directory, &status);
    return g_strdup_printf("%ju/%s", (uintmax_t)status.st_ino, name);
}

static void note_names(const char *directory)
{
    g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));)
        g_hash_table_add(flushed_names, name_key(directory, name));
}

void disk_note_flush(int fd)
{
    struct stat status;
    if (!watched || fstat(fd, &status))
        return;
    if (S_ISDIR(status.st_mode)) {
        g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
        note_names(link);
        return;
    }
    struct durable *durable = durable_of(fd, status.st_ino);
    read_file(fd, durable->unchanged, durable->bytes);
    durable->unchanged = durable->hears_of_writes ? durable->bytes->len : 0;
}

static void take_time(void)
{
    clock_sleep(scheduler_random(2 * MILLISECOND));
}

/* What is written while a flush runs is not covered by it. */
int fsync(int fd)
{
    take_time();
    disk_note_flush(fd);
    take_time();
    return 0;
}

int fdatasync(int fd)
{
    return fsync(fd);
}

static int flush_path(const char *path, G_GNUC_UNUSED const struct stat *status, int type,
                      G_GNUC_UNUSED struct FTW *position)
{
    /* Nothing relies on this for the journal. */
    AUTO_CLOSE int fd = (type == FTW_F || type == FTW_D) && !strstr(path, "/journal.db")
                            ? open(path, O_RDONLY | O_CLOEXEC)
                            : -1;
    disk_note_flush(fd);
    return 0;
}

int syncfs(G_GNUC_UNUSED int fd)
{
    take_time();
    return watched ? nftw(watched, flush_path, 8, FTW_PHYS) : 0;
}

/* SQLite waits with this for a lock that another connection holds. */
int usleep(useconds_t microseconds)
{
    clock_sleep((int64_t)microseconds * 1000);
    return 0;
}

enum crash { KILL, POWER_CUT, WORST_POWER_CUT };
enum pages { ALL_PAGES, NO_PAGES, FIRST_PAGES, ANY_PAGES, OLD_FILE, PAGE_FATES };

/* In the worst case the journal has everything, and the files that it names have nothing. */
static enum pages draw_pages(const char *path, enum crash crash)
{
    if (crash != WORST_POWER_CUT)
        return scheduler_random(PAGE_FATES);
    return strstr(path, "/journal.") ? ALL_PAGES : scheduler_random(2) ? NO_PAGES : OLD_FILE;
}

/* A page that has not reached the disk has its old bytes, or zeros beyond them. */
static GBytes *after_power_cut(GBytes *written, const struct durable *durable, enum pages fate)
{
    size_t size, old_size = durable ? durable->bytes->len : 0;
    const uint8_t *old = durable ? durable->bytes->data : NULL;
    if (fate == OLD_FILE)
        return g_bytes_new(old, old_size);
    char *bytes = g_memdup2(g_bytes_get_data(written, &size), g_bytes_get_size(written));
    size_t sure = MIN(old_size, size);
    size_t arrived = fate == ALL_PAGES     ? size
                     : fate == FIRST_PAGES ? sure + scheduler_random(size - sure + 1)
                                           : 0;
    for (size_t at = 0; at < size; at += PAGE) {
        if (at < arrived || (fate == ANY_PAGES && scheduler_random(4)))
            continue;
        memset(bytes + at, 0, MIN(PAGE, size - at));
        if (at < sure)
            memcpy(bytes + at, old + at, MIN(PAGE, sure - at));
    }
    return g_bytes_new_take(bytes, size);
}

/* Spool files are sparse, and their room is counted by blocks. A full disk would refuse pwrite. */
static void write_sparse(int fd, GBytes *content)
{
    static const char zeros[PAGE];
    size_t size;
    const char *bytes = g_bytes_get_data(content, &size);
    for (size_t start = 0, end = 0; start < size; start = end += PAGE) {
        while (end < size && memcmp(bytes + end, zeros, MIN(PAGE, size - end)) != 0)
            end = MIN(end + PAGE, size);
        if (end > start &&
            (lseek(fd, (off_t)start, SEEK_SET) < 0 || write(fd, bytes + start, end - start) < 0))
            run_fail("cannot write to the state directory");
    }
    if (ftruncate(fd, (off_t)size))
        run_fail("cannot write to the state directory");
}

static void replace_file(const char *path, const struct stat *status, enum crash crash)
{
    bool power_cut = crash != KILL;
    /* Only these have locks, also within SQLite. */
    bool is_held = g_str_has_suffix(path, "/lock") || g_str_has_suffix(path, ".db") ||
                   g_str_has_suffix(path, ".db-shm");
    if (!power_cut && !is_held)
        return;
    AUTO_CLOSE int old = open(path, O_RDONLY | O_CLOEXEC);
    GByteArray *present = g_byte_array_new();
    read_file(old, 0, present);
    g_autoptr(GBytes) written = g_byte_array_free_to_bytes(present);
    struct durable *durable =
        watched ? g_hash_table_lookup(flushed, GSIZE_TO_POINTER(status->st_ino)) : NULL;
    g_autoptr(GBytes) left = power_cut ? after_power_cut(written, durable, draw_pages(path, crash))
                                       : g_bytes_ref(written);
    if (!is_held && g_bytes_equal(left, written)) {
        disk_note_flush(old);
        return;
    }
    unlink(path);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, status->st_mode & 0777);
    write_sparse(fd, left);
    if (strstr(path, "/journal.db"))
        full_disk_keep(fd, status->st_blocks * 512);
    struct stat copy;
    if (power_cut)
        disk_note_flush(fd);
    else if (durable && fstat(fd, &copy) == 0)
        g_hash_table_insert(flushed, GSIZE_TO_POINTER(copy.st_ino), durable);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool loses_name(const char *directory, const char *path, enum crash crash)
{
    return crash != KILL && g_str_has_suffix(directory, "/spool") &&
           !g_hash_table_contains(flushed_names, name_key(directory, strrchr(path, '/') + 1)) &&
           scheduler_random(crash == WORST_POWER_CUT ? 2 : 4) == 0;
}

static void recover(const char *directory, enum crash crash)
{
    g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; listing && (name = g_dir_read_name(listing));)
        g_ptr_array_add(paths, g_build_filename(directory, name, NULL));
    g_ptr_array_sort(paths, by_text);
    FOR_EACH(char, path, paths) {
        struct stat status;
        if (lstat(path, &status) || !S_ISREG(status.st_mode))
            recover(path, crash);
        else if (loses_name(directory, path, crash))
            unlink(path);
        else
            replace_file(path, &status, crash);
    }
    if (crash != KILL)
        note_names(directory);
}

void disk_recover(const char *directory, bool power_cut)
{
    recover(directory, !power_cut                                    ? KILL
                       : is_always_worst || scheduler_random(3) == 0 ? WORST_POWER_CUT
                                                                     : POWER_CUT);
    if (power_cut)
        full_disk_note_power_cut();
}

static int remove_path(const char *path, G_GNUC_UNUSED const struct stat *status,
                       G_GNUC_UNUSED int type, G_GNUC_UNUSED struct FTW *position)
{
    return remove(path);
}

void disk_remove(const char *directory)
{
    nftw(directory, remove_path, 8, FTW_DEPTH | FTW_PHYS);
}
