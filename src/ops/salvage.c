#include "ops/salvage.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/acl.h"
#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "journal/damage.h"
#include "store/store.h"

/* Admits nobody whom the source shuts out, although the copy may not get its group or its ACL. A
 * disk that takes neither them nor modes is no reason to leave the bytes behind. */
static struct error *copy_permissions(int from, const struct stat *status, int to)
{
    g_autofree char *value = g_malloc(XATTR_SIZE_MAX);
    ssize_t size = fgetxattr(from, XATTR_ACL_ACCESS, value, XATTR_SIZE_MAX);
    if (size < 0 && errno != ENODATA && errno != EOPNOTSUPP)
        return error_system(errno, "read the ACL");
    g_autoptr(GBytes) acl = size < 0 ? NULL : g_bytes_new_static(value, size);
    mode_t mode = acl_plain_mode(acl, status->st_mode & ACCESSPERMS);
    mode_t common = mode >> 3 & mode & S_IRWXO;
    bool same_group = fchown(to, -1, status->st_gid) == 0;
    fremovexattr(to, XATTR_ACL_ACCESS); /* an inherited one */
    fchmod(to, same_group ? mode : (mode & S_IRWXU) | common << 3 | common);
    if (acl && same_group)
        fsetxattr(to, XATTR_ACL_ACCESS, value, size, 0);
    return NULL;
}

static struct error *copy_out(const char *source, const char *target)
{
    struct stat status;
    g_autofree char *parent = g_path_get_dirname(target);
    if (lstat(source, &status) || g_mkdir_with_parents(parent, 0700))
        return error_system(errno, "copy %s", source);
    if (S_ISLNK(status.st_mode)) {
        g_autofree char *link = g_file_read_link(source, NULL);
        return !link || symlink(link, target) ? error_system(errno, "%s", target) : NULL;
    }
    AUTO_CLOSE int from = open(source, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_CLOSE int to = from < 0 ? -1 : open(target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0)
        return error_system(errno, "%s", from < 0 ? source : target);
    struct error *error = io_copy(from, to, NULL);
    error = error ? error : copy_permissions(from, &status, to);
    if (!error && (futimens(to, (struct timespec[]){status.st_atim, status.st_mtim}) || fsync(to)))
        error = error_system(errno, "write");
    if (error)
        unlink(target);
    return error_wrap(error, "copy %s", source);
}

static void copy_tree(const char *source, const char *target, struct salvaged *count)
{
    g_autoptr(GDir) directory = g_dir_open(source, 0, NULL);
    struct error *error = directory ? NULL : copy_out(source, target);
    if (!directory)
        ++*(error ? &count->failed : &count->copied);
    log_error(LOG_ERR, error);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *from = path_join(source, name), *to = path_join(target, name);
        copy_tree(from, to, count);
    }
}

/* The daemon tells its state directory only to those who may read all of it. */
static struct error *copy_set_aside(const struct job *job, const char *directory,
                                    struct salvaged *count)
{
    json_auto_t *reply = NULL;
    TRY(job_send(job, &job->home, request_new("state"), &reply));
    g_autofree char *state = text_in(reply, "state");
    g_autofree char *source = state ? g_build_filename(state, SET_ASIDE, NULL) : NULL;
    g_autofree char *target = g_build_filename(directory, STORE_META, SET_ASIDE, NULL);
    if (state && access(state, R_OK | X_OK))
        log_say(LOG_WARNING, "%s is out of reach, so what is set aside there is not copied", state);
    else if (source && access(source, F_OK) == 0)
        copy_tree(source, target, count);
    return NULL;
}

struct error *salvage(const struct job *job, const char *directory, struct salvaged *count)
{
    const struct location *home = &job->home;
    json_auto_t *reply = NULL;
    TRY(job_send(job, home, request_new("unpublished"), &reply));
    FOR_ITEMS(file, json_object_get(reply, "files")) {
        g_autofree char *path = text_in(file, "path");
        if (!path || !path_within(path, home->inside))
            continue;
        const char *name = path + strlen(home->inside);
        g_autofree char *source = g_build_filename(home->existing, name, NULL);
        g_autofree char *target = g_build_filename(directory, name, NULL);
        struct error *error = copy_out(source, target);
        ++*(error ? &count->failed : &count->copied);
        log_error(LOG_ERR, error);
    }
    TRY(*home->inside ? NULL : copy_set_aside(job, directory, count));
    /* The state directory is deleted next, and a file's own flush does not cover its name. */
    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && syncfs(fd) ? error_system(errno, "flush %s", directory) : NULL;
}
