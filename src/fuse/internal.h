/* Shared by the files of this directory. */
#pragma once

#include <errno.h>
#include <fuse_lowlevel.h>

#include "fuse/session.h"

struct session {
    struct fs *fs;
    struct fuse_session *fuse;
    char *control, *mountpoint;
    double entry_timeout, attr_timeout;
    dev_t device;
    bool mounted, enforces_acls;

    /* invalidate.c */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    GQueue stale;
    uint64_t queued, delivered;
    bool invalidating;
    atomic_int not_caching;
    pthread_t invalidator;
};

/* request.c */

/* Starts on a request: from here on, long waits notice when its caller gets a signal. */
struct session *request_begin(fuse_req_t request);
/* Replies with the error, and frees it. Returns false, without a reply, for NULL. */
bool request_failed(fuse_req_t request, struct error *error);
/* Replies with the error or with success. */
void request_end(fuse_req_t request, struct error *error);
struct stat stat_of(const struct node *node);
struct fuse_entry_param entry_param(const struct session *session, const struct fs_entry *entry);

/* caller.c */
struct actor caller_of(fuse_req_t request);
bool caller_has_signal(pid_t thread);
/* For fs_flush; the context is the session. */
fs_still_writes caller_still_writes;

/* invalidate.c */
void invalidator_start(struct session *session);
void invalidator_stop(struct session *session);

void add_name_handlers(struct fuse_lowlevel_ops *ops);
void add_file_handlers(struct fuse_lowlevel_ops *ops);
void add_attribute_handlers(struct fuse_lowlevel_ops *ops);

static inline struct handle *handle_of(const struct fuse_file_info *info)
{
    return GSIZE_TO_POINTER(info->fh);
}
