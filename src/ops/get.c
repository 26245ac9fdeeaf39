#include "ops/get.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/scope.h"
#include "ops/inventory.h"
#include "ops/job_files.h"
#include "ops/local_tree.h"

struct getting {
    struct sink sink, *copy; /* the latter from the first entry on */
    const struct job *job;
    const struct get *get;
    const char *name; /* of the source */
    char *target, *temporary;
    bool is_tree, fills; /* the latter for a target that is an empty directory */
    int64_t done, total; /* bytes; a tree's total is not known */
};

struct error *error_no_entry(const struct location *volume, const char *at)
{
    return error_new(ERROR_NOT_FOUND, "/%s %s in the volume%s%s", volume->inside,
                     at ? "was not" : "is not", at ? " at " : "", at ?: "");
}

static struct error *taken(const struct getting *self)
{
    return error_new(ERROR_CONFLICT, "%s exists: name a free path, or %s", self->target,
                     self->is_tree ? "an empty directory" : "give --replace for a file");
}

static struct error *choose_target(struct getting *self)
{
    struct stat status;
    g_autoptr(GPtrArray) names = NULL;
    bool into =
        g_file_test(self->get->target, G_FILE_TEST_IS_DIR) || (self->get->into && !self->is_tree);
    self->target = path_join(self->get->target, into && !self->is_tree ? self->name : "");
    self->fills = into && self->is_tree;
    if (self->fills)
        return directory_names(self->target, &names) ?: names->len ? taken(self) : NULL;
    bool is_free = lstat(self->target, &status) != 0;
    return is_free || (self->get->replace && !self->is_tree && !S_ISDIR(status.st_mode))
               ? NULL
               : taken(self);
}

/* It would go on copying its own copy. */
static struct error *check_outside(const struct getting *self)
{
    const struct location *source = &self->job->home;
    AUTO_LOCATION target = {0};
    error_free(job_locate(self->job, self->target, &target));
    return target.inside && g_strcmp0(target.daemon, source->daemon) == 0 &&
                   path_within(target.inside, source->inside)
               ? error_new(ERROR_USAGE, "%s lies inside what is to be copied", self->target)
               : NULL;
}

static struct error *begin(struct getting *self, json_t *top)
{
    self->is_tree = has_word(top, "type", "directory");
    self->total = number_in(top, "size");
    TRY(choose_target(self));
    TRY(self->is_tree && !self->get->at ? check_outside(self) : NULL);
    g_autofree char *unique = random_name(), *directory = self->fills
                                                              ? g_strdup(self->target)
                                                              : g_path_get_dirname(self->target);
    if (g_mkdir_with_parents(directory, ACCESSPERMS))
        return error_system(errno, "make %s", directory);
    self->temporary = g_strconcat(directory, "/.stagefs-get-", unique, NULL);
    self->copy = sink_to_path(self->temporary, true);
    return NULL;
}

static struct error *check_signal(const struct getting *self)
{
    return *self->get->interrupted ? error_new(ERROR_INTERRUPTED, "it was interrupted") : NULL;
}

static struct error *take_entry(struct sink *sink, json_t *entry)
{
    struct getting *self = (struct getting *)sink;
    TRY(check_signal(self) ?: self->copy ? NULL : begin(self, entry));
    return self->copy->entry(self->copy, entry);
}

static struct error *take_bytes(struct sink *sink, const void *data, size_t size)
{
    struct getting *self = (struct getting *)sink;
    if (!self->copy)
        return error_new(ERROR_INVALID, "bytes have come for no file");
    self->done += (int64_t)size;
    if (self->job->show)
        self->job->show("fetching", self->done, self->total);
    return check_signal(self) ?: self->copy->bytes(self->copy, data, size);
}

static struct error *flush(const struct getting *self)
{
    g_autofree char *directory = g_path_get_dirname(self->temporary);
    AUTO_CLOSE int file = open(self->temporary, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    AUTO_CLOSE int any = file < 0 ? open(directory, O_RDONLY | O_CLOEXEC) : -1;
    bool is_file = file >= 0 && g_file_test(self->temporary, G_FILE_TEST_IS_REGULAR);
    return (is_file ? fsync(file) : syncfs(MAX(file, any))) && errno != EBADF
               ? error_system(errno, "flush %s", self->target)
               : NULL;
}

/* A directory needs its write bit to get another parent. */
static struct error *move_up(const struct getting *self, const char *name)
{
    struct stat status;
    g_autofree char *from = path_join(self->temporary, name), *to = path_join(self->target, name);
    bool closed =
        lstat(from, &status) == 0 && S_ISDIR(status.st_mode) && !(status.st_mode & S_IWUSR);
    if ((closed && chmod(from, status.st_mode | S_IWUSR)) ||
        io_rename_new(AT_FDCWD, from, AT_FDCWD, to, true) || (closed && chmod(to, status.st_mode)))
        return error_system(errno, "make %s", to);
    return NULL;
}

/* It may be a mount point, or somebody's working directory, so it is not replaced. It becomes as
 * closed as the source before anything is in it, and gets the source's times afterwards. */
static struct error *fill(const struct getting *self)
{
    json_auto_t *top = NULL, *open_top = NULL;
    g_autoptr(GPtrArray) names = NULL;
    TRY(local_describe(self->temporary, "", &top));
    open_top = put_packed(json_copy(top), "{sI}", "mode", number_in(top, "mode") | S_IRWXU);
    error_free(local_set_attributes(self->target, open_top)); /* it may be another user's */
    chmod(self->temporary, S_IRWXU);
    TRY(directory_names(self->temporary, &names));
    FOR_EACH(char, name, names)
        TRY(move_up(self, name));
    rmdir(self->temporary);
    error_free(local_set_attributes(self->target, top));
    return NULL;
}

static struct error *give_name(const struct getting *self)
{
    if (self->fills)
        return fill(self);
    if (self->get->replace && !self->is_tree
            ? rename(self->temporary, self->target) == 0
            : io_rename_new(AT_FDCWD, self->temporary, AT_FDCWD, self->target, true) == 0)
        return NULL;
    return errno == EEXIST ? taken(self) : error_system(errno, "make %s", self->target);
}

struct error *get_tree(const struct job *job, const struct get *get)
{
    struct getting self = {
        {take_entry, take_bytes, NULL}, .job = job, get, path_name(job->home.inside)};
    struct error *error =
        job_read(job, &job->home, (struct export){.depth = -1, .bytes = true}, get->at, &self.sink);
    if (job->show)
        job->show(NULL, 0, 0);
    if (self.copy)
        error = self.copy->end(self.copy, error) ?: flush(&self) ?: give_name(&self);
    else
        error = error ?: error_no_entry(&job->home, get->at);
    if (error && self.copy)
        local_remove(self.temporary);
    g_autofree char *directory = error ? NULL : g_path_get_dirname(self.temporary);
    g_free(self.target);
    g_free(self.temporary);
    return error ?: error_ignore(io_flush_directory(directory), ERROR_DENIED);
}
