#include "remote/stash.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/scope.h"

struct share {
    int64_t offset;
    size_t size;
};

struct stash {
    int fd; /* holds the shares; -1 if it could not be made */

    pthread_mutex_t lock;
    int64_t end;
    GHashTable *shares; /* by key */
    char *file_key;
    int file;
};

struct stash *stash_new(const char *directory)
{
    g_autofree char *path = g_build_filename(directory, "stagefs-XXXXXX", NULL);
    int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
    if (fd >= 0)
        unlink(path);
    return NEW(struct stash, fd, PTHREAD_MUTEX_INITIALIZER,
               .shares = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
               .file = -1);
}

void stash_free(struct stash *stash)
{
    if (!stash)
        return;
    scope_close(&stash->fd);
    scope_close(&stash->file);
    g_hash_table_unref(stash->shares);
    g_free(stash->file_key);
    g_free(stash);
}

static struct share reserve(struct stash *stash, size_t size)
{
    LOCKED(&stash->lock);
    stash->end += (int64_t)size;
    return (struct share){stash->end - (int64_t)size, size};
}

/* Its size is 0 if there is none. */
static struct share find(struct stash *stash, const char *key)
{
    LOCKED(&stash->lock);
    const struct share *share = g_hash_table_lookup(stash->shares, key);
    return share ? *share : (struct share){0};
}

void stash_put(struct stash *stash, const char *key, GBytes *bytes)
{
    if (!stash || stash->fd < 0 || find(stash, key).size)
        return;
    struct share share = reserve(stash, g_bytes_get_size(bytes));
    AUTO_ERROR *error =
        io_write_at(stash->fd, g_bytes_get_data(bytes, NULL), share.size, share.offset);
    LOCKED(&stash->lock);
    if (!error)
        g_hash_table_insert(stash->shares, g_strdup(key), g_memdup2(&share, sizeof share));
}

GBytes *stash_get(struct stash *stash, const char *key)
{
    struct share share = stash ? find(stash, key) : (struct share){0};
    if (!share.size)
        return NULL;
    g_autofree char *data = g_malloc(share.size);
    AUTO_ERROR *error = io_read_at(stash->fd, data, share.size, share.offset);
    return error ? NULL : g_bytes_new_take(g_steal_pointer(&data), share.size);
}

int64_t stash_size(struct stash *stash, const char *key)
{
    return stash ? (int64_t)find(stash, key).size : 0;
}

void stash_put_file(struct stash *stash, const char *key, int fd)
{
    if (!stash)
        return;
    LOCKED(&stash->lock);
    scope_close(&stash->file);
    g_free(stash->file_key);
    stash->file = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    stash->file_key = g_strdup(key);
}

int stash_get_file(struct stash *stash, const char *key)
{
    if (!stash)
        return -1;
    LOCKED(&stash->lock);
    return g_strcmp0(stash->file_key, key) == 0 ? fcntl(stash->file, F_DUPFD_CLOEXEC, 0) : -1;
}
