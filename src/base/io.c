#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/scope.h"

struct error *io_read_at(int fd, void *buffer, size_t size, int64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)buffer + done, size - done, offset + (int64_t)done);
        if (got == 0)
            return error_new(ERROR_DAMAGED, EIO, "the file is shorter than it should be");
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
    }
    if (hash)
        *hash = sha256_peek(state);
    EVP_MD_CTX_free(state);
    return error;
}

static char *decode(const char *bytes, size_t size)
{
    if (g_str_has_prefix(bytes, "\xff\xfe") || g_str_has_prefix(bytes, "\xfe\xff"))
        return g_convert(bytes, (gssize)size, "UTF-8", "UTF-16", NULL, NULL, NULL);
    if (memchr(bytes, '\0', size))
        return NULL;
    return g_strdup(bytes + (g_str_has_prefix(bytes, "\xef\xbb\xbf") ? 3 : 0));
}

struct error *io_read_typed(const char *path, char **text)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(errno, "%s", path);
    g_autofree char *bytes = g_malloc0(MIB + 2);
    size_t size = 0;
    for (ssize_t got = 1; got != 0 && size <= MIB; size += got) {
        got = read(fd, bytes + size, MIB + 1 - size);
        if (got < 0)
            return error_system(errno, "%s", path);
    }
    if (size > MIB)
        return error_new(ERROR_USAGE, EFBIG, "%s is larger than the limit of 1 MiB", path);
    g_autofree char *decoded = decode(bytes, size);
    if (!decoded)
        return error_new(ERROR_USAGE, EINVAL, "%s is not text: save it as UTF-8", path);
    GString *lines = g_string_new(decoded);
    g_string_replace(lines, "\r\n", "\n", 0);
    *text = g_strdelimit(g_string_free(lines, FALSE), "\r", '\n');
    return NULL;
}
