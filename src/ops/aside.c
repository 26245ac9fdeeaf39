#include "ops/aside.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"
#include "base/scope.h"
#include "ops/lock.h"

char *aside_path(const char *source)
{
    return path_with_suffix(source, ".stagefs-aside");
}

/* Returns an errno. */
static int rename_to_free_name(const char *from, const char *to)
{
    return io_rename_new(AT_FDCWD, from, AT_FDCWD, to, true) ? errno : 0;
}

/* Whether a directory had to move as a whole: its disk is full, or it is a subvolume. */
static bool lacks_twin(const char *directory, const char *twin)
{
    struct stat ours, theirs;
    if (mkdir(twin, 0700))
        return true;
    return !lstat(directory, &ours) && !lstat(twin, &theirs) && ours.st_dev != theirs.st_dev &&
           !rmdir(twin);
}

static struct error *cannot_move(const char *path, int errnum)
{
    if (errnum != ENOSPC && errnum != EDQUOT && errnum != ENOSYS && errnum != ENOTSUP &&
        errnum != EXDEV)
        return error_system(errnum, "delete %s", path);
    return error_new(ERROR_WRITERS_UNKNOWN,
                     "%s cannot be renamed (%s), so nothing keeps writers from it. If you know "
                     "that there are none, run the command again with --assume-closed",
                     path, g_strerror(errnum));
}

struct error *aside_move(struct tree source)
{
    g_autofree char *aside = aside_path(source.path), *moved = NULL;
    FOR_ITEMS(item, source.items) {
        g_autofree char *from = inventory_path(source.path, item),
                        *to = inventory_path(aside, item);
        if ((moved && path_within(from, moved)) ||
            (has_word(item, "type", "directory") && !lacks_twin(from, to)))
            continue;
        if (rename(from, to) && errno != ENOENT)
            return cannot_move(from, errno);
        g_free(moved);
        moved = g_steal_pointer(&from);
    }
    return NULL;
}

struct error *aside_remove_emptied(struct tree source)
{
    g_autofree char *aside = aside_path(source.path);
    for (size_t i = json_array_size(source.items); i-- > 0;) {
        json_t *item = json_array_get(source.items, i);
        g_autofree char *path = inventory_path(source.path, item),
                        *twin = inventory_path(aside, item);
        if (!has_word(item, "type", "directory"))
            continue;
        /* The twin takes its place if the tree is put back after all. */
        error_free(inventory_copy_attributes(path, twin));
        TRY(inventory_remove_directory(path));
    }
    return NULL;
}

static struct error *keep_as_conflict(const char *from, const char *to)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *suffix = g_date_time_format(now, ".conflict-%Y%m%dT%H%M%S.%fZ"),
                    *kept = path_with_suffix(to, suffix);
    int failure = rename_to_free_name(from, kept);
    return failure ? error_system(failure, "rename %s to %s", from, kept)
                   : error_new(ERROR_SOURCE_CHANGED,
                               "%s was made anew, and what it held before is kept as %s", to, kept);
}

static struct error *put_back(const char *from, const char *to);

static struct error *put_back_children(const char *from, const char *to)
{
    g_autoptr(GPtrArray) names = NULL;
    TRY(directory_names(from, &names));
    struct error *error = NULL;
    FOR_EACH(char, name, names) {
        g_autofree char *child = path_join(from, name), *home = path_join(to, name);
        error = error_first(error, put_back(child, home));
    }
    return rmdir(from) ? error_first(error_system(errno, "%s remains", from), error) : error;
}

static struct error *put_back(const char *from, const char *to)
{
    struct stat ours, theirs;
    if (lstat(from, &ours))
        return errno == ENOENT ? NULL : error_system(errno, "%s", from);
    /* In a shared directory, anybody could have made something of that name. */
    if (S_ISDIR(ours.st_mode) && lstat(to, &theirs) == 0 && S_ISDIR(theirs.st_mode) &&
        (ours.st_uid == geteuid() || ours.st_uid == theirs.st_uid || ours.st_uid == 0))
        return put_back_children(from, to);
    int failure = rename_to_free_name(from, to);
    if (failure == EEXIST)
        return keep_as_conflict(from, to);
    return failure ? error_system(failure, "rename %s back to %s", from, to) : NULL;
}

struct error *aside_put_back(const char *source)
{
    g_autofree char *aside = aside_path(source);
    return put_back(aside, source);
}

struct error *aside_claim(const struct job *job, const char *source, int *lock, bool *recovered)
{
    struct stat status;
    AUTO_LOCATION location = {0};
    AUTO_ERROR *elsewhere = job_locate(job, source, &location);
    g_autofree char *parent = g_path_get_dirname(source), *aside = aside_path(source);
    if (!error_is(elsewhere, ERROR_NOT_MOUNTED) || stat(parent, &status))
        return NULL;
    TRY(lock_local_name(job, source, lock));
    if (lstat(aside, &status))
        return NULL;
    if (recovered)
        *recovered = true;
    return put_back(aside, source);
}

struct error *aside_recover(const struct job *job, const char *source, bool *recovered)
{
    AUTO_CLOSE int lock = -1;
    return aside_claim(job, source, &lock, recovered);
}
