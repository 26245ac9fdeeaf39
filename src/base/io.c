#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/meter.h"
#include "base/scope.h"

struct error *io_read_at(int fd, void *buffer, size_t size, int64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)buffer + done, size - done, offset + (int64_t)done);
        if (got == 0)
            return error_new(ERROR_DAMAGED, "the file is shorter than it should be");
        if (got < 0 && errno != EINTR)
            return error_system(errno, "read");
        done += MAX(got, 0);
    }
    return NULL;
}

struct error *io_write_at(int fd, const void *buffer, size_t size, int64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(fd, (const char *)buffer + done, size - done, offset + (int64_t)done);
        if (put < 0 && errno != EINTR)
            return error_system(errno, "write");
        done += MAX(put, 0);
    }
    return NULL;
}

struct error *io_flush_directory(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || fsync(fd) ? error_system(errno, "flush %s", path) : NULL;
}

struct error *io_copy(int from, int to, struct sha256 *hash)
{
    g_autofree char *buffer = g_malloc(MIB);
    EVP_MD_CTX *state = hash ? sha256_begin() : NULL;
    struct error *error = NULL;
    ssize_t size;
    for (int64_t offset = 0; !error && (size = read(from, buffer, MIB)) != 0; offset += size) {
        if (size < 0)
            error = error_system(errno, "read");
        else if (to >= 0)
            error = io_write_at(to, buffer, size, offset);
        if (!error && hash)
            sha256_add(state, buffer, size);
        error = error ? error : meter_advance(size);
    }
    if (hash)
        *hash = sha256_end(state);
    return error;
}

int io_rename_new(int from_directory, const char *from, int to_directory, const char *to,
                  bool may_link)
{
    int result = renameat2(from_directory, from, to_directory, to, RENAME_NOREPLACE);
    if (result == 0 || (errno != EINVAL && errno != ENOSYS))
        return result;
    if (may_link && linkat(from_directory, from, to_directory, to, 0) == 0)
        return unlinkat(from_directory, from, 0);
    if (fstatat(to_directory, to, &(struct stat){0}, AT_SYMLINK_NOFOLLOW))
        return errno == ENOENT ? renameat(from_directory, from, to_directory, to) : -1;
    errno = EEXIST;
    return -1;
}

static char *decode(const char *bytes, size_t size)
{
    if (g_str_has_prefix(bytes, "\xff\xfe") || g_str_has_prefix(bytes, "\xfe\xff"))
        return g_convert(bytes, (gssize)size, "UTF-8", "UTF-16", NULL, NULL, NULL);
    if (memchr(bytes, '\0', size))
        return NULL;
    return g_strdup(bytes + (g_str_has_prefix(bytes, "\xef\xbb\xbf") ? 3 : 0));
}

static struct error *read_all(int fd, const char *path, int64_t limit, GString *bytes)
{
    char buffer[16384];
    for (ssize_t got; (got = read(fd, buffer, sizeof buffer)) != 0;) {
        if (got < 0)
            return error_system(errno, "%s", path);
        if ((int64_t)g_string_append_len(bytes, buffer, got)->len > limit)
            return error_new(ERROR_USAGE, "%s is larger than the limit of %d MiB", path,
                             (int)(limit / MIB));
    }
    return NULL;
}

struct error *io_read_typed_up_to(const char *path, int64_t limit, char **text)
{
    AUTO_CLOSE int fd =
        g_str_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(errno, "%s", path);
    g_autoptr(GString) bytes = g_string_new(NULL);
    TRY(read_all(fd, path, limit, bytes));
    char *end = *text = decode(bytes->str, bytes->len);
    if (!*text)
        return error_new(ERROR_USAGE, "%s is not text: save it as UTF-8", path);
    for (const char *next = *text; *next; next++)
        if (*next != '\r' || next[1] != '\n')
            *end++ = *next == '\r' ? '\n' : *next;
    *end = '\0';
    return NULL;
}

struct error *io_read_typed(const char *path, char **text)
{
    return io_read_typed_up_to(path, MIB, text);
}

unsigned io_umask(void)
{
    mode_t mask = umask(0);
    umask(mask);
    return mask;
}

char *io_boot_id(void)
{
    char *text = NULL;
    g_file_get_contents("/proc/sys/kernel/random/boot_id", &text, NULL, NULL);
    return text ? g_strchomp(text) : NULL;
}
