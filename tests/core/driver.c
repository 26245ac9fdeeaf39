#include "tests/core/driver.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "control/batch_text.h"
#include "fs/batch.h"
#include "journal/invariants.h"
#include "ops/audit.h"
#include "ops/changes.h"
#include "ops/gc.h"
#include "ops/outcomes.h"
#include "ops/restore.h"
#include "ops/snapshots.h"
#include "tests/core/run.h"
#include "tests/support/memory_store.h"
#include "volume/volume.h"

#define NOTE "user.note"
#define LARGEST_REQUEST MIB
#define PATIENCE (300 * SECOND)

struct driver {
    struct config config;
    struct volume volume;
    struct handle *handles[HANDLES];
    int64_t handle_ids[HANDLES];
    int64_t operation; /* of the latest command */
};

struct job {
    struct daemon *daemon;
    struct driver *driver;
    struct fs *fs;
    struct actor actor;
    struct task task;
    struct call call;
    struct answer answer;
    GArray *lookups; /* to be forgotten when the call ends */
};

static _Thread_local struct daemon *mounting;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses this name. */
__typeof__(store_open) __wrap_store_open;
struct error *__wrap_store_open(const struct store_config *config, struct store **store)
{
    *store = memory_store_open(mounting->server, config);
    fault_filter_add(*store, mounting->plan);
    return NULL;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static struct error *do_mount(struct job *job)
{
    struct driver *driver = job->daemon->driver = g_new0(struct driver, 1);
    driver->config = config_default();
    driver->config.store.url = "memory://store";
    driver->config.mountpoint = "/no/kernel";
    driver->config.state = g_strdup(job->daemon->state);
    TRY(config_parse(&driver->config, job->call.path));
    log_set_level(run_is_verbose() ? LOG_DEBUG : LOG_NOTICE);
    mounting = job->daemon;
    struct error *error = volume_open(&driver->volume, &driver->config);
    if (error)
        volume_close(&driver->volume);
    return error;
}

static struct error *do_sync(struct job *job)
{
    return task_publish(&job->task);
}

static struct error *do_unmount(struct job *job)
{
    fs_end_handles(job->fs);
    if (!job->driver->config.read_only)
        TRY(task_publish(&job->task));
    volume_stop(&job->driver->volume, clock_steady() + PATIENCE);
    volume_close(&job->driver->volume);
    return NULL;
}

static struct error *do_status(struct job *job)
{
    json_auto_t *status = NULL;
    TRY(volume_status(&job->driver->volume, &(struct sight){0}, &status));
    job->answer.number = json_integer_value(json_object_get(status, "commit"));
    job->answer.is_published = json_is_true(json_object_get(status, "published"));
    const json_t *notices = json_object_get(status, "notices");
    for (size_t i = 0; i < json_array_size(notices); i++) {
        const char *op = json_string_value(json_object_get(json_array_get(notices, i), "op"));
        *(g_str_equal(op, "set-aside") ? &job->answer.set_aside : &job->answer.conflicts) += 1;
    }
    return NULL;
}

static struct error *do_check(struct job *job)
{
    g_autoptr(GPtrArray) violations = g_ptr_array_new_with_free_func(g_free);
    TRY(journal_check(job->driver->volume.journal, violations));
    return violations->len ? error_new(ERROR_DAMAGED, "%s", (char *)violations->pdata[0]) : NULL;
}

static void hold(struct job *job, const struct fs_entry *entry)
{
    if (entry->id)
        g_array_append_val(job->lookups, entry->id);
}

/* A missing last name gives the id 0. */
static struct error *look_up(struct job *job, const char *path, struct tree_name *name,
                             struct fs_entry *entry)
{
    char **names = g_strsplit(path_below(job->call.root ?: "", path), "/", -1);
    *entry = (struct fs_entry){.id = ROOT_INO};
    for (; *names; names++) {
        if (!entry->id)
            return error_posix(ENOENT);
        *name = (struct tree_name){entry->id, *names};
        TRY(fs_lookup(job->fs, name->parent, name->name, entry));
        hold(job, entry);
    }
    return NULL;
}

static struct error *find(struct job *job, const char *path, struct tree_name *name,
                          struct fs_entry *entry)
{
    TRY(look_up(job, path, name, entry));
    return entry->id ? NULL : error_posix(ENOENT);
}

static struct error *read_whole(struct handle *handle, GBytes **data)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    for (size_t wanted = 8 * KIB, size = wanted; size == wanted;) {
        size_t offset = bytes->len;
        size = wanted = offset ? LARGEST_REQUEST / 8 : wanted;
        g_byte_array_set_size(bytes, offset + size);
        TRY(fs_read(handle, bytes->data + offset, &size, (int64_t)offset));
        g_byte_array_set_size(bytes, offset + size);
    }
    *data = bytes_intern(g_byte_array_free_to_bytes(g_steal_pointer(&bytes)));
    return NULL;
}

static struct error *read_file(struct job *job, int64_t id, GBytes **data)
{
    struct handle *handle;
    TRY(fs_open_file(job->fs, &job->actor, id, O_RDONLY, &handle));
    struct error *error = read_whole(handle, data);
    fs_release(handle);
    return error;
}

static bool take_name(void *names, const char *name, G_GNUC_UNUSED const struct fs_entry *entry,
                      G_GNUC_UNUSED int64_t next)
{
    if (!g_str_equal(name, ".") && !g_str_equal(name, ".."))
        g_ptr_array_add(names, g_strdup(name));
    return true;
}

static struct error *describe(struct job *job, const struct fs_entry *entry, struct name *name)
{
    const struct node *node = &entry->node;
    name->inode = node->ino, name->mode = node->mode, name->mtime = node->mtime;
    name->size = node->size, name->links = node->nlink;
    TRY(fs_getxattr(job->fs, entry->id, NOTE, &name->note));
    name->note = name->note ? bytes_intern(name->note) : NULL;
    if (S_ISLNK(node->mode)) {
        g_autofree char *target = NULL;
        TRY(fs_readlink(job->fs, entry->id, &target));
        name->data = bytes_of_text(target);
    }
    AUTO_ERROR *error =
        S_ISREG(node->mode) && job->call.number ? read_file(job, entry->id, &name->data) : NULL;
    if (error)
        run_note("# read %s: %s", name->path, error->message);
    name->read_error = error ? error_errno(error) ?: EIO : 0;
    return NULL;
}

static struct error *observe(struct job *job, int64_t directory, const char *path)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    struct cursor *cursor;
    TRY(fs_open_directory(job->fs, directory, false, &cursor));
    struct error *error = fs_read_directory(cursor, 0, false, take_name, names);
    fs_close_directory(cursor);
    TRY(error);
    FOR_EACH(char, child, names) {
        struct fs_entry entry;
        struct name name = {.path = path_below(path, child)};
        TRY(fs_lookup(job->fs, directory, child, &entry));
        hold(job, &entry);
        if (!entry.id)
            continue;
        TRY(describe(job, &entry, &name));
        model_put(job->answer.tree, name);
        if (S_ISDIR(name.mode))
            TRY(observe(job, entry.id, name.path));
    }
    return NULL;
}

static struct error *do_observe(struct job *job)
{
    struct fs_entry root;
    job->answer.tree = g_new(struct model_tree, 1);
    job->answer.tree->count = 0;
    TRY(find(job, "", &(struct tree_name){0}, &root));
    return observe(job, root.id, "");
}

static struct error *make(struct job *job, struct tree_name name, struct new_node what,
                          struct fs_entry *entry, struct handle **handle)
{
    TRY(fs_make(job->fs, &job->actor, name.parent, name.name, &what, entry, handle));
    hold(job, entry);
    return NULL;
}

static struct error *do_open(struct job *job)
{
    struct handle **handle = &job->driver->handles[job->call.handle];
    struct tree_name name;
    struct fs_entry entry;
    TRY(look_up(job, job->call.path, &name, &entry));
    TRY(entry.id ? fs_open_file(job->fs, &job->actor, entry.id, (int)job->call.number, handle)
                 : make(job, name, (struct new_node){.mode = S_IFREG | 0644}, &entry, handle));
    /* The kernel does not forget an open file. */
    job->driver->handle_ids[job->call.handle] = entry.id;
    g_array_set_size(job->lookups, job->lookups->len - 1);
    return NULL;
}

static struct handle *handle_of(const struct job *job)
{
    return job->driver->handles[job->call.handle];
}

static struct error *do_read(struct job *job)
{
    return read_whole(handle_of(job), &job->answer.data);
}

static struct error *do_write(struct job *job)
{
    size_t size;
    const char *bytes = g_bytes_get_data(job->call.data, &size);
    for (size_t done = 0; done < size; done += LARGEST_REQUEST)
        TRY(fs_write(handle_of(job), &job->actor, bytes + done, MIN(size - done, LARGEST_REQUEST),
                     job->call.number + (int64_t)done, &(bool){false}));
    return NULL;
}

static struct error *do_truncate(struct job *job)
{
    return fs_setattr(job->fs, &job->actor, job->driver->handle_ids[job->call.handle],
                      handle_of(job), SET_SIZE, &(struct node){.size = job->call.number});
}

static struct error *do_fsync(struct job *job)
{
    return volume_fsync(&job->driver->volume, handle_of(job));
}

static struct error *do_close(struct job *job)
{
    struct error *error = fs_flush(handle_of(job));
    fs_release(handle_of(job));
    fs_forget(job->fs, job->driver->handle_ids[job->call.handle], 1);
    return error;
}

static struct error *do_make(struct job *job)
{
    struct tree_name name;
    struct fs_entry entry;
    struct new_node directory = {.mode = S_IFDIR | 0755},
                    link = {.mode = S_IFLNK | 0777, .target = job->call.to};
    TRY(look_up(job, job->call.path, &name, &entry));
    return make(job, name, job->call.verb == DO_MKDIR ? directory : link, &entry, NULL);
}

static struct error *do_link_or_rename(struct job *job)
{
    struct tree_name from, to;
    struct fs_entry source, target;
    TRY(find(job, job->call.path, &from, &source));
    TRY(look_up(job, job->call.to, &to, &target));
    if (job->call.verb == DO_RENAME) /* the kernel itself ends one between links of a file */
        return source.id == target.id ? NULL
                                      : fs_rename(job->fs, &job->actor, from, to, job->call.number);
    TRY(fs_link(job->fs, &job->actor, source.id, to.parent, to.name, &target));
    hold(job, &target);
    return NULL;
}

static struct error *do_change(struct job *job)
{
    const struct call *call = &job->call;
    struct tree_name name = {0};
    struct fs_entry entry;
    TRY(find(job, call->path, &name, &entry));
    if (call->verb == DO_DELETE)
        return fs_remove(job->fs, &job->actor, name.parent, name.name, S_ISDIR(entry.node.mode));
    if (call->verb == DO_NOTE)
        return fs_setxattr(job->fs, &job->actor, entry.id, NOTE, call->data, 0);
    struct node wanted = {.mode = (entry.node.mode & S_IFMT) | (call->number & 07777),
                          .mtime = call->number};
    return fs_setattr(job->fs, &job->actor, entry.id, NULL,
                      call->verb == DO_CHMOD ? SET_MODE : SET_MTIME, &wanted);
}

static struct error *do_await(struct job *job)
{
    AUTO_OPERATION operation = {0};
    TRY(outcome_find(&job->task, job->driver->operation, NULL, &operation));
    return outcome_await(&job->task, &operation);
}

static struct error *do_apply(struct job *job)
{
    json_t *lines = json_array();
    for (char **line = g_strsplit(job->call.path, ",", -1); *line; line++) {
        char **words = g_strsplit(*line, ":", 3);
        json_t *item = json_pack("{ss ss ss*}", "op", words[0], "path", words[1], "to", words[2]);
        if (g_str_equal(words[0], "remove"))
            json_object_set(item, "recursive", json_true());
        json_array_append_new(lines, item);
    }
    struct change change = {0};
    TRY(batch_parse(lines, "", &change.items));
    return change_apply(&job->task, &change, &job->driver->operation);
}

static struct error *do_begin(struct job *job)
{
    struct clone clone = {.path = (char *)job->call.path};
    TRY(fs_begin(job->fs, &job->actor, &clone, false));
    job->answer.number = clone.id;
    job->answer.root = clone_location(clone.id);
    return NULL;
}

static struct error *do_commit(struct job *job)
{
    return change_merge(&job->task, job->call.number, false, json_array(), &job->driver->operation);
}

static struct error *do_abort(struct job *job)
{
    return fs_abort(job->fs, job->call.number, false);
}

static struct error *do_snapshot(struct job *job)
{
    return (job->call.number ? snapshot_create : snapshot_delete)(&job->task, job->call.path,
                                                                  &job->driver->operation);
}

static struct error *do_restore(struct job *job)
{
    struct restore restore = {job->call.path, job->call.to, .moment = job->call.root};
    return restore_run(&job->task, &restore, json_array(), &job->driver->operation);
}

static struct error *do_gc(struct job *job)
{
    struct gc_options options = {.any_writer = g_str_equal(job->call.path, "any-writer"),
                                 .checkpoint = g_str_equal(job->call.path, "checkpoint"),
                                 .prune = g_str_equal(job->call.path, "history")};
    return gc_run(&job->task, &options, json_array());
}

static struct error *do_verify(struct job *job)
{
    json_t *report = json_object();
    TRY(audit(job->driver->volume.journal, job->driver->volume.store,
              &(struct audit_options){.deep = true}, report));
    job->answer.number = (int64_t)json_array_size(json_object_get(report, "findings"));
    job->answer.message = json_dumps(report, 0);
    return NULL;
}

static void run_job(void *argument)
{
    static struct error *(*const verbs[])(struct job *) = {[DO_MOUNT] = do_mount,
                                                           [DO_UNMOUNT] = do_unmount,
                                                           [DO_SYNC] = do_sync,
                                                           [DO_AWAIT] = do_await,
                                                           [DO_STATUS] = do_status,
                                                           [DO_CHECK] = do_check,
                                                           [DO_OBSERVE] = do_observe,
                                                           [DO_OPEN] = do_open,
                                                           [DO_READ] = do_read,
                                                           [DO_WRITE] = do_write,
                                                           [DO_TRUNCATE] = do_truncate,
                                                           [DO_FSYNC] = do_fsync,
                                                           [DO_CLOSE] = do_close,
                                                           [DO_MKDIR] = do_make,
                                                           [DO_SYMLINK] = do_make,
                                                           [DO_LINK] = do_link_or_rename,
                                                           [DO_RENAME] = do_link_or_rename,
                                                           [DO_DELETE] = do_change,
                                                           [DO_CHMOD] = do_change,
                                                           [DO_UTIME] = do_change,
                                                           [DO_NOTE] = do_change,
                                                           [DO_APPLY] = do_apply,
                                                           [DO_BEGIN] = do_begin,
                                                           [DO_COMMIT] = do_commit,
                                                           [DO_ABORT] = do_abort,
                                                           [DO_SNAPSHOT] = do_snapshot,
                                                           [DO_RESTORE] = do_restore,
                                                           [DO_GC] = do_gc,
                                                           [DO_VERIFY] = do_verify};
    struct job *job = argument;
    AUTO_ERROR *error = verbs[job->call.verb](job);
    for (unsigned i = 0; i < job->lookups->len; i++)
        fs_forget(job->fs, g_array_index(job->lookups, int64_t, i), 1);
    if (!error)
        return;
    job->answer.errnum = error_errno(error) ?: EIO;
    job->answer.is_conflict = error_is(error, ERROR_CONFLICT);
    job->answer.message = g_strdup(error->message);
}

/* The job outlives the call, since a stopped daemon may be continued. */
struct answer driver_call(struct daemon *daemon, struct call call)
{
    struct job *job = g_new(struct job, 1);
    *job = (struct job){.daemon = daemon,
                        .driver = daemon->driver,
                        .fs = daemon->driver ? daemon->driver->volume.fs : NULL,
                        .actor = {geteuid(), getegid(), 1, "core"},
                        .call = call,
                        .answer.message = "",
                        .lookups = g_array_new(FALSE, FALSE, sizeof(int64_t))};
    if (call.verb != DO_MOUNT) {
        job->task = volume_task(&job->driver->volume);
        job->task.actor = job->actor;
        job->task.umask = 022;
        job->task.deadline =
            clock_steady() +
            (call.verb == DO_SYNC || call.verb == DO_AWAIT ? call.number : PATIENCE);
    }
    return scheduler_call(&daemon->process, run_job, job)
               ? job->answer
               : (struct answer){.errnum = STOPPED, .message = "the daemon has stopped"};
}
