#include "fuse/request.h"

#include "base/log.h"
#include "base/patience.h"
#include "fuse/caller.h"

/* The kernel sends no interrupt for a read that it makes ahead, so the caller is looked at too. */
static bool is_interrupted(void *request)
{
    const struct mount *mount = fuse_req_userdata(request);
    return fuse_req_interrupted(request) || fuse_session_exited(mount->fuse) ||
           caller_has_signal(fuse_req_ctx(request)->pid);
}

const struct mount *request_begin(fuse_req_t request)
{
    patience_watch(is_interrupted, request);
    return fuse_req_userdata(request);
}

bool request_failed(fuse_req_t request, struct error *error)
{
    patience_watch(NULL, NULL);
    if (!error)
        return false;
    int errnum = error_errno(error);
    /* Whoever gets the error must find its cause in the log. */
    log_error(g_str_equal(error->message, g_strerror(errnum)) ? LOG_DEBUG : LOG_WARNING, error);
    /* ENOSYS would make the kernel skip this kind of request from now on. */
    fuse_reply_err(request, errnum <= 0 || errnum == ENOSYS || errnum == ETIMEDOUT ? EIO : errnum);
    return true;
}

void request_end(fuse_req_t request, struct error *error)
{
    if (!request_failed(request, error))
        fuse_reply_err(request, 0);
}

struct stat stat_of(const struct node *node)
{
    return (struct stat){.st_ino = node->ino,
                         .st_mode = node->mode,
                         .st_nlink = node->nlink,
                         .st_uid = node->uid,
                         .st_gid = node->gid,
                         .st_rdev = node->rdev,
                         .st_size = node->size,
                         .st_blksize = 128 * KIB,
                         .st_blocks = (node->size + 511) / 512,
                         .st_atim = clock_to_timespec(node->atime),
                         .st_mtim = clock_to_timespec(node->mtime),
                         .st_ctim = clock_to_timespec(node->ctime)};
}

struct fuse_entry_param entry_param(const struct mount *mount, const struct fs_entry *entry)
{
    return (struct fuse_entry_param){
        .ino = entry->id,
        .generation = mount->generation,
        .attr = stat_of(&entry->node),
        .attr_timeout = mount->attr_timeout,
        .entry_timeout =
            stale_allows_caching(tree_stale(mount->fs->tree)) ? mount->entry_timeout : 0};
}
