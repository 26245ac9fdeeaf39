/* What all handlers share. They unpack, call and reply, on the request thread or the worker that it
 * has become (loop.h). Nothing here takes a lock. */
#pragma once

#include <fuse_lowlevel.h>

#include "volume/volume.h"

/* A session's user data. None of it changes once the kernel's first request is answered. */
struct mount {
    struct volume *volume;
    const struct fs *fs;
    struct fuse_session *fuse;
    struct commands *commands;
    char daemon[48];     /* XATTR_DAEMON */
    uint32_t generation; /* of every inode, in file handles */
    double entry_timeout, attr_timeout;
    bool enforces_acls;
};

/* Starts on a request: from here on, long waits notice when its caller gets a signal. */
const struct mount *request_begin(fuse_req_t request);
/* Replies with the error, and frees it. Returns false, without a reply, for NULL. */
bool request_failed(fuse_req_t request, struct error *error);
/* Replies with the error or with success. */
void request_end(fuse_req_t request, struct error *error);

struct stat stat_of(const struct node *node);
struct fuse_entry_param entry_param(const struct mount *mount, const struct fs_entry *entry);

static inline struct handle *handle_of(const struct fuse_file_info *info)
{
    return GSIZE_TO_POINTER(info->fh);
}

/* Each is in the file of that name. */
void add_name_handlers(struct fuse_lowlevel_ops *ops);
void add_file_handlers(struct fuse_lowlevel_ops *ops);
void add_attribute_handlers(struct fuse_lowlevel_ops *ops);
