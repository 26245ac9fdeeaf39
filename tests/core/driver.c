#include "tests/core/driver.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

#include "base/acl.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "base/patience.h"
#include "base/scope.h"
#include "control/batch_text.h"
#include "fs/batch.h"
#include "fs/files.h"
#include "journal/invariants.h"
#include "journal/rescues.h"
#include "ops/audit.h"
#include "ops/changes.h"
#include "ops/gc.h"
#include "ops/inbox_file.h"
#include "ops/job_files.h"
#include "ops/outcomes.h"
#include "ops/promotion.h"
#include "ops/promotion_plan.h"
#include "ops/restore.h"
#include "ops/snapshots.h"
#include "tests/core/run.h"
#include "tests/support/direct.h"
#include "tests/support/memory_store.h"
#include "volume/volume.h"

#define NOTE "user.note"
#define MOUNTPOINT "/no/kernel"
#define NAMED_USER 1234
#define LARGEST_REQUEST MIB
#define FIRST_READ (8 * KIB)
#define LATER_READ (128 * KIB)
#define PATIENCE (300 * SECOND)

struct driver {
    struct config config;
    struct volume volume;
    struct handle *handles[HANDLES];
    int64_t handle_ids[HANDLES];
    int64_t operation; /* of the latest command */
};

struct work {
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

static struct error *do_mount(struct work *work)
{
    struct driver *driver = work->daemon->driver = g_new0(struct driver, 1);
    driver->config = config_default();
    driver->config.store.url = "memory://store";
    driver->config.mountpoint = MOUNTPOINT;
    driver->config.state = g_strdup(work->daemon->state);
    TRY(config_parse(&driver->config, work->call.path));
    log_set_level(run_is_verbose() ? LOG_DEBUG : LOG_NOTICE);
    mounting = work->daemon;
    struct error *error = volume_open(&driver->volume, &driver->config);
    if (error)
        volume_close(&driver->volume);
    return error;
}

static struct error *do_sync(struct work *work)
{
    return task_publish(&work->task);
}

static struct error *do_unmount(struct work *work)
{
    fs_end_handles(work->fs);
    if (!work->driver->config.read_only)
        TRY(task_publish(&work->task));
    volume_stop(&work->driver->volume, clock_steady() + PATIENCE);
    volume_close(&work->driver->volume);
    return NULL;
}

static struct error *do_status(struct work *work)
{
    json_auto_t *status = NULL;
    TRY(volume_status(&work->driver->volume, &(struct sight){0}, &status));
    work->answer.number = json_integer_value(json_object_get(status, "commit"));
    work->answer.is_published = json_is_true(json_object_get(status, "published"));
    const json_t *notices = json_object_get(status, "notices");
    for (size_t i = 0; i < json_array_size(notices); i++) {
        const json_t *notice = json_array_get(notices, i);
        if (!g_str_equal(json_string_value(json_object_get(notice, "op")), "set-aside"))
            work->answer.conflicts++;
        else if (!strstr(json_string_value(json_object_get(notice, "detail")), "was killed"))
            work->answer.set_aside++;
        else if (strstr(json_string_value(json_object_get(notice, "detail")), "killed, so"))
            work->answer.reverts++;
    }
    return NULL;
}

static void take_rescue(void *context, const struct event *event)
{
    struct answer *answer = context;
    if (g_str_equal(event->op, RESCUE_NOTICE) && event->version) {
        answer->number = event->seq;
        answer->root = g_strdup(event->path);
        answer->message = g_strdup(event->sha256 ?: "");
    }
}

static struct error *do_rescued(struct work *work)
{
    struct journal *journal = work->driver->volume.journal;
    TRY(fs_settle(work->fs));
    journal_enter(journal);
    events_visit(journal, 0, INT64_MAX, take_rescue, &work->answer);
    return journal_leave(journal, NULL);
}

static struct error *do_check(struct work *work)
{
    g_autoptr(GPtrArray) violations = g_ptr_array_new_with_free_func(g_free);
    TRY(journal_check(work->driver->volume.journal, violations));
    return violations->len ? error_new(ERROR_DAMAGED, "%s", (char *)violations->pdata[0]) : NULL;
}

static void hold(struct work *work, const struct fs_entry *entry)
{
    if (entry->id)
        g_array_append_val(work->lookups, entry->id);
}

/* A missing last name gives the id 0. */
static struct error *look_up(struct work *work, const char *path, struct tree_name *name,
                             struct fs_entry *entry)
{
    char **names = g_strsplit(path_below(work->call.root ?: "", path), "/", -1);
    *entry = (struct fs_entry){.id = ROOT_INO};
    for (; *names; names++) {
        if (!entry->id)
            return error_posix(ENOENT);
        *name = (struct tree_name){entry->id, *names};
        TRY(fs_lookup(work->fs, name->parent, name->name, entry));
        hold(work, entry);
    }
    return NULL;
}

static struct error *find(struct work *work, const char *path, struct tree_name *name,
                          struct fs_entry *entry)
{
    TRY(look_up(work, path, name, entry));
    return entry->id ? NULL : error_posix(ENOENT);
}

static struct error *read_whole(struct handle *handle, size_t likely_size, GBytes **data)
{
    g_autoptr(GByteArray) bytes =
        g_byte_array_sized_new(likely_size + (likely_size < FIRST_READ ? FIRST_READ : LATER_READ));
    for (size_t wanted = FIRST_READ, size = wanted; size == wanted;) {
        size_t offset = bytes->len;
        size = wanted = offset ? LATER_READ : wanted;
        g_byte_array_set_size(bytes, offset + size);
        TRY(fs_read(handle, bytes->data + offset, &size, (int64_t)offset));
        g_byte_array_set_size(bytes, offset + size);
    }
    *data = bytes_intern(g_byte_array_free_to_bytes(g_steal_pointer(&bytes)));
    return NULL;
}

static struct error *read_file(struct work *work, const struct fs_entry *entry, GBytes **data)
{
    struct handle *handle;
    TRY(fs_open_file(work->fs, &work->actor, entry->id, O_RDONLY, &handle));
    struct error *error = read_whole(handle, entry->node.size, data);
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

static GBytes *acl_of_digits(int64_t digits)
{
    static const struct {
        uint16_t tag, digit;
    } rules[] = {
        {ACL_USER_OBJ, 2}, {ACL_USER, 4}, {ACL_GROUP_OBJ, 3}, {ACL_MASK, 1}, {ACL_OTHER, 0}};
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[G_N_ELEMENTS(rules)];
    } acl = {.header = {GUINT32_TO_LE(POSIX_ACL_XATTR_VERSION)}};
    for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
        acl.entries[i] = (struct posix_acl_xattr_entry){
            GUINT16_TO_LE(rules[i].tag), GUINT16_TO_LE(digits >> 3 * rules[i].digit & 7),
            GUINT32_TO_LE(rules[i].tag == ACL_USER ? NAMED_USER : UINT32_MAX)};
    return digits ? g_bytes_new(&acl, sizeof acl) : NULL;
}

/* Gives -1 for an ACL that the model cannot have made. */
static struct error *get_acl(struct work *work, int64_t id, const char *name, int64_t *digits)
{
    static const unsigned rules[] = {1, 2, 0, 3, 4};
    g_autoptr(GBytes) acl = NULL;
    TRY(fs_get_acl(work->fs, id, name, &acl));
    *digits = acl && g_bytes_get_size(acl) > sizeof(struct posix_acl_xattr_header) +
                                                 3 * sizeof(struct posix_acl_xattr_entry);
    for (size_t i = 0; *digits && i < G_N_ELEMENTS(rules); i++) {
        const struct posix_acl_xattr_entry *entry =
            g_bytes_get_region(acl, sizeof *entry,
                               sizeof(struct posix_acl_xattr_header) + rules[i] * sizeof *entry, 1);
        *digits = *digits << 3 | (entry ? GUINT16_FROM_LE(entry->e_perm) : 0);
    }
    g_autoptr(GBytes) again = acl_of_digits(*digits);
    *digits = again && !g_bytes_equal(again, acl) ? -1 : *digits;
    return NULL;
}

static struct error *describe_xattrs(struct work *work, const struct fs_entry *entry,
                                     struct name *name)
{
    g_autoptr(GBytes) names = NULL;
    TRY(fs_listxattr(work->fs, entry->id, &names));
    if (g_bytes_get_size(names) == 0)
        return NULL;
    TRY(fs_getxattr(work->fs, entry->id, NOTE, &name->note));
    name->note = name->note ? bytes_intern(name->note) : NULL;
    TRY(get_acl(work, entry->id, XATTR_ACL_ACCESS, &name->acl));
    name->acl = name->acl && (name->acl ^ name->mode) & 0777 ? -1 : ACL_OF_DEFAULT(name->acl);
    return get_acl(work, entry->id, XATTR_ACL_DEFAULT, &name->default_acl);
}

static struct error *describe(struct work *work, const struct fs_entry *entry, struct name *name)
{
    const struct node *node = &entry->node;
    name->inode = node->ino, name->mode = node->mode, name->mtime = node->mtime;
    name->size = node->size, name->links = node->nlink;
    TRY(describe_xattrs(work, entry, name));
    if (S_ISLNK(node->mode)) {
        g_autofree char *target = NULL;
        TRY(fs_readlink(work->fs, entry->id, &target));
        name->data = bytes_of_text(target);
    }
    AUTO_ERROR *error =
        S_ISREG(node->mode) && work->call.number ? read_file(work, entry, &name->data) : NULL;
    if (error)
        run_note("# read %s: %s", name->path, error->message);
    name->read_error = error ? error_errno(error) ?: EIO : 0;
    return NULL;
}

static struct error *observe(struct work *work, int64_t directory, const char *path)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    struct cursor *cursor;
    TRY(fs_open_directory(work->fs, directory, false, &cursor));
    struct error *error = fs_read_directory(cursor, 0, false, take_name, names);
    fs_close_directory(cursor);
    TRY(error);
    FOR_EACH(char, child, names) {
        struct fs_entry entry;
        struct name name = {.path = path_below(path, child)};
        TRY(error_ignore(fs_lookup(work->fs, directory, child, &entry), ERROR_SOURCE_CHANGED));
        hold(work, &entry);
        if (!entry.id)
            continue;
        TRY(describe(work, &entry, &name));
        model_put(work->answer.tree, name);
        if (S_ISDIR(name.mode))
            TRY(observe(work, entry.id, name.path));
    }
    return NULL;
}

static struct error *do_observe(struct work *work)
{
    struct fs_entry root;
    work->answer.tree = model_new_tree();
    TRY(find(work, "", &(struct tree_name){0}, &root));
    return observe(work, root.id, "");
}

static struct error *make(struct work *work, struct tree_name name, struct new_node what,
                          struct fs_entry *entry, struct handle **handle)
{
    TRY(fs_make(work->fs, &work->actor, name.parent, name.name, &what, entry, handle));
    hold(work, entry);
    return NULL;
}

static struct error *do_open(struct work *work)
{
    struct handle **handle = &work->driver->handles[work->call.handle];
    struct tree_name name;
    struct fs_entry entry;
    TRY(look_up(work, work->call.path, &name, &entry));
    TRY(entry.id ? fs_open_file(work->fs, &work->actor, entry.id, (int)work->call.number, handle)
                 : make(work, name, (struct new_node){.mode = S_IFREG | 0666, .umask = 022}, &entry,
                        handle));
    /* The kernel does not forget an open file. */
    work->driver->handle_ids[work->call.handle] = entry.id;
    g_array_set_size(work->lookups, work->lookups->len - 1);
    return NULL;
}

static struct handle *handle_of(const struct work *work)
{
    return work->driver->handles[work->call.handle];
}

static struct error *do_read(struct work *work)
{
    return read_whole(handle_of(work), 0, &work->answer.data);
}

static struct error *cat_once(struct work *work, bool *opened)
{
    struct fs_entry entry;
    struct handle *handle;
    TRY(find(work, work->call.path, &(struct tree_name){0}, &entry));
    TRY(fs_open_file(work->fs, &work->actor, entry.id, O_RDONLY, &handle));
    *opened = true;
    clock_sleep(work->call.number);
    struct error *error = read_whole(handle, entry.node.size, &work->answer.data);
    fs_release(handle);
    return error;
}

/* The kernel tries an open once more after ESTALE, and a read never. */
static struct error *do_cat(struct work *work)
{
    bool opened = false;
    work->actor.pid = work->call.handle;
    struct error *error = cat_once(work, &opened);
    if (opened || !error_is(error, ERROR_SOURCE_CHANGED))
        return error;
    error_free(error);
    return cat_once(work, &opened);
}

static struct error *do_write(struct work *work)
{
    size_t size;
    const char *bytes = g_bytes_get_data(work->call.data, &size);
    for (size_t done = 0; done < size; done += LARGEST_REQUEST)
        TRY(fs_write(handle_of(work), &work->actor, bytes + done, MIN(size - done, LARGEST_REQUEST),
                     work->call.number + (int64_t)done, &(bool){false}));
    return NULL;
}

static struct error *do_truncate(struct work *work)
{
    return fs_setattr(work->fs, &work->actor, work->driver->handle_ids[work->call.handle],
                      handle_of(work), SET_SIZE, &(struct node){.size = work->call.number});
}

static struct error *do_fsync(struct work *work)
{
    return volume_fsync(&work->driver->volume, handle_of(work));
}

static struct error *do_close(struct work *work)
{
    if (fs_closer_matters(handle_of(work)))
        fs_note_closer(
            handle_of(work),
            &(struct closer){work->actor, .fate = work->call.number ? FATE_KILLED : FATE_ALIVE});
    struct error *error = fs_flush(handle_of(work));
    fs_release(handle_of(work));
    fs_forget(work->fs, work->driver->handle_ids[work->call.handle], 1);
    return error;
}

static struct error *do_make(struct work *work)
{
    struct tree_name name;
    struct fs_entry entry;
    struct new_node directory = {.mode = S_IFDIR | 0777, .umask = 022},
                    link = {.mode = S_IFLNK | 0777, .target = work->call.to};
    TRY(look_up(work, work->call.path, &name, &entry));
    return make(work, name, work->call.verb == DO_MKDIR ? directory : link, &entry, NULL);
}

static bool has_signal(void *work)
{
    return ((struct work *)work)->call.handle;
}

static struct error *do_link_or_rename(struct work *work)
{
    struct tree_name from, to;
    struct fs_entry source, target;
    TRY(find(work, work->call.path, &from, &source));
    TRY(look_up(work, work->call.to, &to, &target));
    patience_watch(has_signal, work);
    if (work->call.verb == DO_RENAME) /* the kernel itself ends one between links of a file */
        return source.id == target.id
                   ? NULL
                   : fs_rename(work->fs, &work->actor, from, to, work->call.number);
    TRY(fs_link(work->fs, &work->actor, source.id, to.parent, to.name, &target));
    hold(work, &target);
    return NULL;
}

static struct error *do_change(struct work *work)
{
    const struct call *call = &work->call;
    struct tree_name name = {0};
    struct fs_entry entry;
    TRY(find(work, call->path, &name, &entry));
    if (call->verb == DO_DELETE)
        return fs_remove(work->fs, &work->actor, name.parent, name.name, S_ISDIR(entry.node.mode));
    if (call->verb == DO_NOTE)
        return fs_setxattr(work->fs, &work->actor, entry.id, NOTE, call->data, 0);
    if (call->verb == DO_ACL || call->verb == DO_DEFAULT_ACL)
        return fs_set_acl(work->fs, &work->actor, entry.id,
                          call->verb == DO_ACL ? XATTR_ACL_ACCESS : XATTR_ACL_DEFAULT,
                          acl_of_digits(call->number), true);
    struct node wanted = {.mode = (entry.node.mode & S_IFMT) | (call->number & 07777),
                          .mtime = call->number};
    return fs_setattr(work->fs, &work->actor, entry.id, NULL,
                      call->verb == DO_CHMOD ? SET_MODE : SET_MTIME, &wanted);
}

static struct error *do_await(struct work *work)
{
    AUTO_OPERATION operation = {0};
    TRY(outcome_find(&work->task, work->driver->operation, NULL, &operation));
    return outcome_await(&work->task, &operation);
}

static struct error *parse_lines(const char *text, GPtrArray **items)
{
    json_t *lines = json_array();
    for (char **line = g_strsplit(text, ",", -1); *line; line++) {
        char **words = g_strsplit(*line, ":", 3);
        json_t *item = json_pack("{ss ss ss*}", "op", words[0], "path", words[1], "to", words[2]);
        if (g_str_equal(words[0], "remove"))
            json_object_set(item, "recursive", json_true());
        json_array_append_new(lines, item);
    }
    return batch_parse(lines, "", items);
}

static void become_guest_if_asked(struct work *work)
{
    struct actor *actor = &work->task.actor;
    if (!work->call.flags)
        return;
    actor->uid += work->call.flags == AS_STRANGER;
    actor->gid += work->call.flags == AS_STRANGER;
    GHashTable *root = g_hash_table_new(NULL, NULL);
    g_hash_table_add(root, KEY(ROOT_INO));
    work->task.guest = NEW(struct guest, actor->uid, actor->gid, .visible = root, .writable = root);
}

static struct error *do_apply(struct work *work)
{
    become_guest_if_asked(work);
    struct change change = {0};
    TRY(parse_lines(work->call.path, &change.items));
    return change_apply(&work->task, &change, &work->driver->operation);
}

static struct error *do_begin(struct work *work)
{
    struct clone clone = {.path = (char *)work->call.path};
    TRY(fs_begin(work->fs, &work->actor, &clone, false));
    work->answer.number = clone.id;
    work->answer.root = clone_location(clone.id);
    return NULL;
}

static struct error *do_commit(struct work *work)
{
    become_guest_if_asked(work);
    struct change change = {.detail = work->call.to};
    TRY(parse_lines(work->call.path ?: "", &change.items));
    return change_merge(&work->task, work->call.number, &change, false, json_array(),
                        &work->driver->operation);
}

static struct error *do_abort(struct work *work)
{
    return fs_abort(work->fs, work->call.number, false);
}

static struct error *do_snapshot(struct work *work)
{
    return (work->call.number ? snapshot_create : snapshot_delete)(&work->task, work->call.path,
                                                                   &work->driver->operation);
}

static struct error *do_restore(struct work *work)
{
    struct restore restore = {work->call.path, work->call.to, .moment = work->call.root,
                              .event = work->call.number};
    return restore_run(&work->task, &restore, json_array(), &work->driver->operation);
}

static struct error *do_gc(struct work *work)
{
    struct gc_options options = {.any_writer = g_str_equal(work->call.path, "any-writer"),
                                 .checkpoint = g_str_equal(work->call.path, "checkpoint"),
                                 .prune = g_str_equal(work->call.path, "history"),
                                 .expire = g_str_equal(work->call.path, "expire"),
                                 .within = NEVER / 2};
    return gc_run(&work->task, &options, json_array());
}

static struct error *do_verify(struct work *work)
{
    json_t *report = json_object();
    TRY(audit(work->driver->volume.journal, work->driver->volume.store,
              &(struct audit_options){.deep = true}, report));
    work->answer.number = (int64_t)json_array_size(json_object_get(report, "findings"));
    work->answer.message = json_dumps(report, 0);
    return NULL;
}

static const char *absolute(const char *path)
{
    return *path == '/' ? path : path_in_volume("", path);
}

static __typeof__(((struct access *)NULL)->call) direct_call;

/* The numbers of local inodes differ between runs, and would change the journal's bytes. */
static struct error *call_without_inodes(struct access *access, const struct location *volume,
                                         json_t *request, struct hold **hold, json_t **reply)
{
    json_t *copy = json_deep_copy(request);
    FOR_ITEMS(item, json_object_get(json_object_get(copy, "plan"), "items"))
        json_object_del(item, "ino");
    json_object_del(json_object_get(copy, "plan"), "origin");
    return direct_call(access, volume, copy, hold, reply);
}

static int64_t watched_id;

static void note_id(const struct job *job, G_GNUC_UNUSED enum job_stage stage)
{
    watched_id = job->id;
}

static struct error *promote_or_take_up(struct job *command, const struct call *call)
{
    struct promote_options options = {.replace = !!(call->flags & PROMOTE_REPLACE),
                                      .keep = !!(call->flags & PROMOTE_KEEP)};
    json_t *plan = NULL, *operation = NULL;
    struct job poll = *command;
    poll.id = call->flags & PROMOTE_TAKEN_UP ? watched_id : 0;
    if (poll.id && error_is(job_find(&poll, VOLUME_PREFIX, &operation), ERROR_RETRYABLE) &&
        operation_is_promotion(operation))
        return promotion_resume(memcpy(command, &poll, sizeof poll), operation);
    watched_id = 0;
    command->reached = call->flags & PROMOTE_WATCHED ? note_id : NULL;
    return promotion_plan(command, &options, absolute(call->path), absolute(call->to), &plan)
               ?: promotion_run(command, plan);
}

static struct error *do_promote(struct work *work)
{
    const struct call *call = &work->call;
    struct direct direct = direct_new(&work->driver->volume);
    direct_call = direct.access.call, direct.access.call = call_without_inodes;
    struct job command = job_new(&direct.access, call->number);
    struct error *error = promote_or_take_up(&command, call);
    work->answer.is_published = !error;
    work->answer.message = error ? error->message : "";
    return command.applied ? NULL : error;
}

static void report_nothing(G_GNUC_UNUSED const char *outcome, G_GNUC_UNUSED const char *path,
                           G_GNUC_UNUSED const char *to)
{
}

static struct error *do_inbox(struct work *work)
{
    const struct call *call = &work->call;
    struct direct direct = direct_new(&work->driver->volume);
    direct.state = RUN_DIRECTORY; /* the disk of the real one can fill up, and lose power */
    struct job job = job_new(&direct.access, call->number);
    struct inbox inbox = {absolute(path_above(call->path)), absolute(call->root),
                          call->to ? absolute(call->to) : NULL, .command = (char *[]){"copy", NULL},
                          .report = report_nothing};
    AUTO_PRIVATE_COPY result = {0};
    json_t *seen = NULL;
    TRY(job_locate(&job, absolute(call->path), &job.home));
    TRY(job_list(&job, &job.home, (struct export){0}, &seen));
    field_put_text(json_array_get(seen, 0), "path", path_name(call->path));
    struct error *error = inbox_process(&job, &inbox, json_array_get(seen, 0), &result);
    work->answer.is_published = !error;
    work->answer.message = error ? error->message : "";
    return job.applied ? NULL : error;
}

static void run_work(void *argument)
{
    static struct error *(*const verbs[])(struct work *) = {
        [DO_MOUNT] = do_mount,     [DO_UNMOUNT] = do_unmount,     [DO_SYNC] = do_sync,
        [DO_AWAIT] = do_await,     [DO_STATUS] = do_status,       [DO_CHECK] = do_check,
        [DO_OBSERVE] = do_observe, [DO_OPEN] = do_open,           [DO_READ] = do_read,
        [DO_CAT] = do_cat,         [DO_WRITE] = do_write,         [DO_TRUNCATE] = do_truncate,
        [DO_FSYNC] = do_fsync,     [DO_CLOSE] = do_close,         [DO_MKDIR] = do_make,
        [DO_SYMLINK] = do_make,    [DO_LINK] = do_link_or_rename, [DO_RENAME] = do_link_or_rename,
        [DO_DELETE] = do_change,   [DO_CHMOD] = do_change,        [DO_UTIME] = do_change,
        [DO_NOTE] = do_change,     [DO_ACL] = do_change,          [DO_DEFAULT_ACL] = do_change,
        [DO_APPLY] = do_apply,     [DO_BEGIN] = do_begin,         [DO_COMMIT] = do_commit,
        [DO_ABORT] = do_abort,     [DO_SNAPSHOT] = do_snapshot,   [DO_RESTORE] = do_restore,
        [DO_GC] = do_gc,           [DO_VERIFY] = do_verify,       [DO_PROMOTE] = do_promote,
        [DO_INBOX] = do_inbox,     [DO_RESCUED] = do_rescued};
    struct work *work = argument;
    AUTO_ERROR *error = verbs[work->call.verb](work);
    for (unsigned i = 0; i < work->lookups->len; i++)
        fs_forget(work->fs, g_array_index(work->lookups, int64_t, i), 1);
    if (!error)
        return;
    work->answer.errnum = error_errno(error) ?: EIO;
    work->answer.is_conflict = error_is(error, ERROR_CONFLICT);
    work->answer.message = g_strdup(error->message);
}

/* The work outlives the call, since a stopped daemon may be continued. */
struct answer driver_call(struct daemon *daemon, struct call call)
{
    struct work *work = g_new(struct work, 1);
    *work = (struct work){.daemon = daemon,
                          .driver = daemon->driver,
                          .fs = daemon->driver ? daemon->driver->volume.fs : NULL,
                          .actor = {geteuid(), getegid(), 1, "core"},
                          .call = call,
                          .answer.message = "",
                          .lookups = g_array_new(FALSE, FALSE, sizeof(int64_t))};
    if (call.verb != DO_MOUNT) {
        work->task = volume_task(&work->driver->volume);
        work->task.actor = work->actor;
        work->task.umask = 022;
        work->task.deadline =
            clock_steady() +
            (call.verb == DO_SYNC || call.verb == DO_AWAIT ? call.number : PATIENCE);
    }
    return scheduler_call(&daemon->process, run_work, work)
               ? work->answer
               : (struct answer){.errnum = STOPPED, .message = "the daemon has stopped"};
}
