/* Handlers for names and directories. */

#include "fuse/caller.h"
#include "fuse/commands.h"
#include "fuse/request.h"

static void reply_entry(fuse_req_t request, struct error *error, const struct fs_entry *entry)
{
    const struct mount *mount = fuse_req_userdata(request);
    if (request_failed(request, error))
        return;
    struct fuse_entry_param param = entry_param(mount, entry);
    if (fuse_reply_entry(request, &param) && entry->id)
        fs_forget(mount->fs, entry->id, 1);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct fs_entry entry;
    bool upwards = g_str_equal(name, "..");
    if (upwards || g_str_equal(name, "."))
        reply_entry(request,
                    fs_lookup_id(request_begin(request)->fs, (int64_t)parent, upwards, &entry),
                    &entry);
    else if (!commands_take_lookup(request, (int64_t)parent, name))
        reply_entry(request, fs_lookup(request_begin(request)->fs, (int64_t)parent, name, &entry),
                    &entry);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t count)
{
    fs_forget(((struct mount *)fuse_req_userdata(request))->fs, (int64_t)id, count);
    fuse_reply_none(request);
}

static void make(fuse_req_t request, fuse_ino_t parent, const char *name, struct new_node what)
{
    what.umask = fuse_req_ctx(request)->umask;
    struct actor actor = caller_of(request);
    struct fs_entry entry;
    reply_entry(
        request,
        fs_make(request_begin(request)->fs, &actor, (int64_t)parent, name, &what, &entry, NULL),
        &entry);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                     dev_t device)
{
    make(request, parent, name, (struct new_node){.mode = mode, .rdev = (int64_t)device});
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    make(request, parent, name, (struct new_node){.mode = S_IFDIR | mode});
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    make(request, parent, name, (struct new_node){.mode = S_IFLNK | 0777, .target = target});
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    struct actor actor = caller_of(request);
    struct fs_entry entry;
    reply_entry(
        request,
        fs_link(request_begin(request)->fs, &actor, (int64_t)id, (int64_t)parent, name, &entry),
        &entry);
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
    g_autofree char *target = NULL;
    if (!request_failed(request, fs_readlink(request_begin(request)->fs, (int64_t)id, &target)))
        fuse_reply_readlink(request, target);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct actor actor = caller_of(request);
    request_end(request,
                fs_remove(request_begin(request)->fs, &actor, (int64_t)parent, name, false));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct actor actor = caller_of(request);
    request_end(request,
                fs_remove(request_begin(request)->fs, &actor, (int64_t)parent, name, true));
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                      fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
    struct actor actor = caller_of(request);
    request_end(request, fs_rename(request_begin(request)->fs, &actor,
                                   (struct tree_name){(int64_t)parent, name},
                                   (struct tree_name){(int64_t)new_parent, new_name}, flags));
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct cursor *cursor = NULL;
    if (request_failed(request, fs_open_directory(request_begin(request)->fs, (int64_t)id,
                                                  info->flags & O_APPEND, &cursor)))
        return;
    info->fh = GPOINTER_TO_SIZE(cursor);
    if (fuse_reply_open(request, info))
        fs_close_directory(cursor);
}

struct page {
    fuse_req_t request;
    bool plus;
    char *data;
    size_t size, used;
};

static bool add_to_page(void *context, const char *name, const struct fs_entry *entry, int64_t next)
{
    struct page *page = context;
    struct fuse_entry_param param = entry_param(fuse_req_userdata(page->request), entry);
    char *end = page->data + page->used;
    size_t left = page->size - page->used;
    size_t needed = page->plus
                        ? fuse_add_direntry_plus(page->request, end, left, name, &param, next)
                        : fuse_add_direntry(page->request, end, left, name, &param.attr, next);
    page->used += needed <= left ? needed : 0;
    return needed <= left;
}

static void read_directory(fuse_req_t request, size_t size, off_t offset,
                           const struct fuse_file_info *info, bool plus)
{
    g_autofree char *data = g_malloc(size);
    struct page page = {request, plus, data, size, 0};
    if (!request_failed(request, fs_read_directory(GSIZE_TO_POINTER(info->fh), offset, plus,
                                                   add_to_page, &page)))
        fuse_reply_buf(request, data, page.used);
}

static void on_readdir(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *info)
{
    read_directory(request, size, offset, info, false);
}

static void on_readdirplus(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id, size_t size,
                           off_t offset, struct fuse_file_info *info)
{
    read_directory(request, size, offset, info, true);
}

static void on_releasedir(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id,
                          struct fuse_file_info *info)
{
    commands_release(request, info->fh);
    fs_close_directory(GSIZE_TO_POINTER(info->fh));
    fuse_reply_err(request, 0);
}

static void on_fsyncdir(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id,
                        G_GNUC_UNUSED int only_data, G_GNUC_UNUSED struct fuse_file_info *info)
{
    request_end(request, volume_fsync(request_begin(request)->volume, NULL));
}

void add_name_handlers(struct fuse_lowlevel_ops *ops)
{
    ops->lookup = on_lookup;
    ops->forget = on_forget;
    ops->mknod = on_mknod;
    ops->mkdir = on_mkdir;
    ops->symlink = on_symlink;
    ops->link = on_link;
    ops->readlink = on_readlink;
    ops->unlink = on_unlink;
    ops->rmdir = on_rmdir;
    ops->rename = on_rename;
    ops->opendir = on_opendir;
    ops->readdir = on_readdir;
    ops->readdirplus = on_readdirplus;
    ops->releasedir = on_releasedir;
    ops->fsyncdir = on_fsyncdir;
}
