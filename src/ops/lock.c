#include "ops/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/path.h"

struct error *lock_on_volume(const struct job *job, const struct location *volume, const char *name,
                             struct hold **hold)
{
    json_t *request = request_new("lock");
    field_put_text(request, "name", name);
    return job_hold(job, volume, request, hold, NULL);
}

/* A directory takes only read locks. flock(2) would meet the locks of users' own scripts. */
int directory_mark(const char *directory, int64_t number)
{
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct flock byte = {.l_type = F_RDLCK, .l_start = number, .l_len = 1};
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &byte) == 0)
        return fd;
    int failure = errno;
    close(fd);
    errno = failure;
    return -1;
}

bool directory_is_marked(int directory, int64_t number)
{
    struct flock byte = {.l_type = F_WRLCK, .l_start = number, .l_len = 1};
    return fcntl(directory, F_OFD_GETLK, &byte) || byte.l_type != F_UNLCK;
}

/* The nearest directory that can be read and takes locks stands in for one that does not. */
static int mark_nearest(const char *path, int64_t number)
{
    int fd = -1;
    for (g_autofree char *above = g_strdup(path); fd < 0 && path_pop(above);)
        fd = directory_mark(*above ? above : "/", number);
    return fd;
}

/* Of two that mark at once, at least one sees the other and steps back. */
struct error *lock_local_name(const struct job *job, const char *path, int *lock)
{
    struct stat status;
    g_autofree char *parent = g_path_get_dirname(path);
    if (stat(parent, &status))
        return error_system(errno, "%s", parent);
    g_autofree char *name =
        g_strdup_printf("%" PRIu64 " %s", (uint64_t)status.st_ino, path_name(path));
    struct sha256 hash = sha256_of(name, strlen(name));
    hash.hex[15] = '\0';
    int64_t number = g_ascii_strtoll(hash.hex, NULL, 16);
    for (;;) {
        *lock = mark_nearest(path, number);
        if (*lock < 0)
            return error_system(errno, "lock %s", path);
        if (!directory_is_marked(*lock, number))
            return NULL;
        close(*lock);
        *lock = -1;
        if (clock_steady() >= job->deadline)
            return error_new(ERROR_TIMED_OUT, "another process is still working on it");
        clock_sleep(clock_backoff(0));
    }
}
