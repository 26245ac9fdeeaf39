/* Reads and writes files. */
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/lease.h"
#include "base/scope.h"
#include "store/dir/operations.h"

struct error *dir_get(struct store *store, const char *key, int64_t offset, int64_t size,
                      const struct store_sink *sink, struct store_item *seen)
{
    AUTO_CLOSE int fd = dir_open_file(store, key, O_RDONLY, STORE_GET);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return dir_failure("read", key);
    if (!S_ISREG(status.st_mode))
        return error_new(ERROR_ABSENT, "read %s: not a regular file", key);
    if (seen)
        *seen = dir_describe(&status);
    int64_t end = size < 0 ? status.st_size : MIN(offset + size, status.st_size);
    g_autofree char *buffer = g_malloc(CLAMP(end - offset, 1, STORE_CHUNK));
    for (; offset < end; offset += STORE_CHUNK) {
        size_t length = MIN(STORE_CHUNK, end - offset);
        TRY(error_wrap(io_read_at(fd, buffer, length, offset), "%s", key));
        TRY(sink->write(sink->context, buffer, length));
    }
    return NULL;
}

static bool all_zero(const char *data, size_t size)
{
    return data[0] == 0 && memcmp(data, data + 1, size - 1) == 0;
}

/* Leaves holes where the source has runs of zeros. */
static struct error *copy_in(struct store *store, int fd, const char *key,
                             const struct store_source *source, int64_t start)
{
    g_autofree char *buffer = g_malloc(CLAMP(source->size, 1, STORE_CHUNK));
    for (int64_t offset = 0; offset < source->size; offset += STORE_CHUNK) {
        size_t length = MIN(STORE_CHUNK, source->size - offset);
        if (store->cancelled)
            return error_system(EINTR, "write %s", key);
        TRY(source->read(source->context, buffer, length, offset));
        if (offset + STORE_CHUNK >= source->size || !all_zero(buffer, length))
            TRY(error_wrap(io_write_at(fd, buffer, length, start + offset), "%s", key));
    }
    return NULL;
}

/* Only the first fsync tells of a failed write, so it is made here, where the caller can still send
 * the bytes again. */
static struct error *write_file(struct store *store, const char *key, int flags,
                                const struct store_source *source, struct store_item *stored)
{
    TRY(lease_begin_call());
    AUTO_CLOSE int fd = dir_open_file(store, key, O_WRONLY | O_CREAT | flags, STORE_PUT);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return dir_failure("write", key);
    TRY(copy_in(store, fd, key, source, status.st_size));
    /* Some network filesystems refuse to set times, which is no reason to fail. */
    if (source->mtime)
        futimens(fd,
                 (struct timespec[]){{.tv_nsec = UTIME_OMIT}, clock_to_timespec(source->mtime)});
    /* Network filesystems report a failed write only at a close. */
    if (dir_fsync(fd) || close(dup(fd)) || fstat(fd, &status))
        return dir_failure("write", key);
    unflushed_note_parent(store->unflushed, key);
    if (stored)
        *stored = dir_describe(&status);
    return NULL;
}

struct error *dir_put(struct store *store, const char *key, const struct store_source *source,
                      G_GNUC_UNUSED const struct store_item *expect, struct store_item *stored)
{
    return write_file(store, key, O_TRUNC, source, stored);
}

struct error *dir_append(struct store *store, const char *key, const struct store_source *source,
                         struct store_item *stored)
{
    return write_file(store, key, 0, source, stored);
}
