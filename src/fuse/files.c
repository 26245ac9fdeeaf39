/* Handlers for open files. Locks need none: without handlers, the kernel keeps them itself. */
#include <fcntl.h>

#include "base/scope.h"
#include "fs/files.h"
#include "fuse/caller.h"
#include "fuse/request.h"

/* From this size on, copying and hashing are worth another thread. */
#define BULK (128 * KIB)

/* The kernel holds a handle's release back until its read-ahead is answered, and later requests
 * would then overtake the seal. So the close of a handle that has written waits for those reads. */
static struct {
    pthread_mutex_t lock; /* a leaf */
    pthread_cond_t answered;
    GQueue handles;
} reads = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, G_QUEUE_INIT};

static void await_reads(const struct handle *handle)
{
    LOCKED(&reads.lock);
    while (g_queue_find(&reads.handles, handle))
        clock_wait(&reads.answered, &reads.lock, NEVER);
}

static void describe_handle(struct fuse_file_info *info, struct handle *handle)
{
    info->fh = GPOINTER_TO_SIZE(handle);
    info->keep_cache = true;
    if (info->flags & O_APPEND)
        fs_note_appending(handle);
    info->noflush = (info->flags & O_ACCMODE) == O_RDONLY && !(info->flags & (O_TRUNC | O_CREAT));
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    const struct mount *mount = request_begin(request);
    struct actor actor = caller_of(request);
    struct fs_entry entry;
    struct handle *handle = NULL;
    struct new_node what = {.mode = S_IFREG | (mode & 07777),
                            .umask = fuse_req_ctx(request)->umask};
    if (request_failed(request,
                       fs_make(mount->fs, &actor, (int64_t)parent, name, &what, &entry, &handle)))
        return;
    describe_handle(info, handle);
    /* Nothing can map or read it through this handle, so the page cache would only be a detour. */
    info->direct_io =
        (info->flags & (O_ACCMODE | O_DSYNC)) == O_WRONLY && !(mode & (S_ISUID | S_ISGID));
    if (info->direct_io)
        fs_bypass_cache(handle);
    struct fuse_entry_param param = entry_param(mount, &entry);
    if (fuse_reply_create(request, &param, info)) {
        fs_release(handle);
        fs_forget(mount->fs, entry.id, 1);
    }
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    bool reads_only = (info->flags & (O_ACCMODE | O_TRUNC)) == O_RDONLY;
    struct actor actor =
        reads_only ? (struct actor){.pid = fuse_req_ctx(request)->pid} : caller_of(request);
    struct handle *handle = NULL;
    if (request_failed(request, fs_open_file(request_begin(request)->fs, &actor, (int64_t)id,
                                             info->flags, &handle)))
        return;
    describe_handle(info, handle);
    if (fuse_reply_open(request, info))
        fs_release(handle);
}

static void on_read(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    request_begin(request);
    GList running = {.data = handle_of(info)};
    pthread_mutex_lock(&reads.lock); /* LOCKED may hand off, and a flush could then come first */
    g_queue_push_tail_link(&reads.handles, &running);
    pthread_mutex_unlock(&reads.lock);
    if (size >= BULK)
        blocking_begins();
    g_autofree char *buffer = g_malloc(size + 1);
    if (!request_failed(request, fs_read(handle_of(info), buffer, &size, offset)))
        fuse_reply_buf(request, buffer, size);
    LOCKED(&reads.lock);
    g_queue_unlink(&reads.handles, &running);
    pthread_cond_broadcast(&reads.answered);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
    const struct mount *mount = request_begin(request);
    /* A mapped page is written back by the kernel, in nobody's name. */
    struct actor actor = info->writepage ? (struct actor){0} : caller_of(request);
    bool stale = false;
    struct error *error =
        fs_write(handle_of(info), info->writepage ? NULL : &actor, data, size, offset, &stale);
    if (info->writepage)
        fs_note_page(handle_of(info), fate_of);
    /* A write that bypasses the cache holds no page, so this cannot wait for it. But it may wait
     * for a read, which nobody would take once the loop has ended. */
    if (stale && !fuse_session_exited(mount->fuse)) {
        blocking_begins();
        fuse_lowlevel_notify_inval_inode(mount->fuse, id, offset, (off_t)size);
    }
    /* After RWF_DSYNC, the kernel asks for an fsync only where the write went through its cache. */
    if (!error && (info->flags & O_DSYNC) && fs_bypasses_cache(handle_of(info)))
        error = volume_fsync(mount->volume, handle_of(info));
    if (!request_failed(request, error))
        fuse_reply_write(request, size);
}

static void on_fallocate(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id, int mode, off_t offset,
                         off_t size, struct fuse_file_info *info)
{
    struct actor actor = caller_of(request);
    request_end(request, fs_fallocate(handle_of(info), &actor, mode, offset, size));
}

static void on_flush(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id, struct fuse_file_info *info)
{
    const struct mount *mount = request_begin(request);
    struct handle *handle = handle_of(info);
    if (fs_closer_matters(handle)) {
        struct closer closer = closer_of(request, mount->fs->reverts != NULL);
        fs_note_closer(handle, &closer);
    }
    if (fs_handle_has_written(handle))
        await_reads(handle);
    request_end(request, fs_flush(handle));
}

static void on_fsync(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id, G_GNUC_UNUSED int only_data,
                     struct fuse_file_info *info)
{
    request_end(request, volume_fsync(request_begin(request)->volume, handle_of(info)));
}

static void on_release(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id, struct fuse_file_info *info)
{
    fs_release(handle_of(info));
    fuse_reply_err(request, 0);
}

void add_file_handlers(struct fuse_lowlevel_ops *ops)
{
    ops->create = on_create;
    ops->open = on_open;
    ops->read = on_read;
    ops->write = on_write;
    ops->fallocate = on_fallocate;
    ops->flush = on_flush;
    ops->fsync = on_fsync;
    ops->release = on_release;
}
