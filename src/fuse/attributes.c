/* Handlers for attributes, plain and extended. */

#include <string.h>

#include "base/acl.h"
#include "fuse/caller.h"
#include "fuse/commands.h"
#include "fuse/request.h"
#include "tree/permissions.h"

static void reply_attributes(fuse_req_t request, struct error *error, const struct node *node)
{
    if (request_failed(request, error))
        return;
    struct stat status = stat_of(node);
    fuse_reply_attr(request, &status, ((struct mount *)fuse_req_userdata(request))->attr_timeout);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, G_GNUC_UNUSED struct fuse_file_info *info)
{
    struct node node;
    reply_attributes(request, fs_getattr(request_begin(request)->fs, (int64_t)id, &node), &node);
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int valid,
                       struct fuse_file_info *info)
{
    static const struct {
        int valid;
        enum fs_change change;
    } flags[] = {{FUSE_SET_ATTR_MODE, SET_MODE},   {FUSE_SET_ATTR_UID, SET_UID},
                 {FUSE_SET_ATTR_GID, SET_GID},     {FUSE_SET_ATTR_SIZE, SET_SIZE},
                 {FUSE_SET_ATTR_ATIME, SET_ATIME}, {FUSE_SET_ATTR_MTIME, SET_MTIME}};
    unsigned changes = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
        changes |= valid & flags[i].valid ? flags[i].change : 0;
    int64_t now = clock_wall();
    struct node node = {
        .mode = wanted->st_mode,
        .uid = wanted->st_uid,
        .gid = wanted->st_gid,
        .size = wanted->st_size,
        .atime = valid & FUSE_SET_ATTR_ATIME_NOW ? now : clock_from_timespec(wanted->st_atim),
        .mtime = valid & FUSE_SET_ATTR_MTIME_NOW ? now : clock_from_timespec(wanted->st_mtim)};
    struct actor actor = caller_of(request);
    struct handle *handle = info && (changes & SET_SIZE) ? handle_of(info) : NULL;
    reply_attributes(
        request,
        fs_setattr(request_begin(request)->fs, &actor, (int64_t)id, handle, changes, &node), &node);
}

static void on_statfs(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id)
{
    struct statvfs status;
    if (!request_failed(request, fs_statfs(request_begin(request)->fs, &status)))
        fuse_reply_statfs(request, &status);
}

static void reply_value(fuse_req_t request, GBytes *value, size_t room)
{
    if (!value)
        fuse_reply_err(request, ENODATA);
    else if (room == 0)
        fuse_reply_xattr(request, g_bytes_get_size(value));
    else if (room < g_bytes_get_size(value))
        fuse_reply_err(request, ERANGE);
    else
        fuse_reply_buf(request, g_bytes_get_data(value, NULL), g_bytes_get_size(value));
}

static struct error *get_value(const struct mount *mount, int64_t id, const char *name,
                               GBytes **value)
{
    char *text = NULL;
    if (g_str_equal(name, XATTR_DAEMON))
        text = g_strdup(mount->daemon);
    else if (g_str_equal(name, XATTR_PATH))
        TRY(fs_path(mount->fs, id, &text));
    else if (acl_is_name(name))
        return fs_get_acl(mount->fs, id, name, value);
    else
        return fs_getxattr(mount->fs, id, name, value);
    *value = g_bytes_new_take(text, strlen(text));
    return NULL;
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t room)
{
    g_autoptr(GBytes) value = NULL;
    if (!commands_take_attribute(request, (int64_t)id, name, (ssize_t)room) &&
        !request_failed(request, get_value(request_begin(request), (int64_t)id, name, &value)))
        reply_value(request, value, room);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t room)
{
    g_autoptr(GBytes) names = NULL;
    if (!request_failed(request, fs_listxattr(request_begin(request)->fs, (int64_t)id, &names)))
        reply_value(request, names, room);
}

/* The kernel knows this, but libfuse does not pass it on. Groups that cannot be read count as none.
 */
static bool may_keep_setgid(fuse_req_t request, gid_t group)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    if (caller->uid == 0 || caller->gid == group)
        return true;
    g_autoptr(GArray) groups = caller_groups(request);
    return guest_is_in_group(&(struct guest){.gid = caller->gid, .groups = groups}, group);
}

/* A NULL value removes it. */
static struct error *set_value(fuse_req_t request, int64_t id, const char *name, GBytes *value,
                               int flags)
{
    const struct mount *mount = request_begin(request);
    struct actor actor = caller_of(request);
    if (!acl_is_name(name))
        return fs_setxattr(mount->fs, &actor, id, name, value, flags);
    if (!mount->enforces_acls)
        return error_posix(EOPNOTSUPP);
    struct node node;
    TRY(fs_getattr(mount->fs, id, &node));
    return fs_set_acl(mount->fs, &actor, id, name, value,
                      (node.mode & S_ISGID) && may_keep_setgid(request, node.gid));
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *data,
                        size_t size, int flags)
{
    g_autoptr(GBytes) value = g_bytes_new(data, size);
    if (!commands_take_attribute(request, (int64_t)id, name, -1))
        request_end(request, set_value(request, (int64_t)id, name, value, flags));
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    request_end(request, set_value(request, (int64_t)id, name, NULL, 0));
}

void add_attribute_handlers(struct fuse_lowlevel_ops *ops)
{
    ops->getattr = on_getattr;
    ops->setattr = on_setattr;
    ops->statfs = on_statfs;
    ops->getxattr = on_getxattr;
    ops->listxattr = on_listxattr;
    ops->setxattr = on_setxattr;
    ops->removexattr = on_removexattr;
}
