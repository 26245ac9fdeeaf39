/* A filesystem, mounted through libfuse. */
#pragma once

#include "fs/fs.h"

struct session_options {
    const char *source, *mountpoint;
    const char *control;
    const GPtrArray *fuse_options;
};

struct session;

struct error *session_mount(struct fs *fs, const struct session_options *options,
                            struct session **session);

/* Serves until the filesystem is unmounted or a signal asks to stop; then unmounts it. */
struct error *session_serve(struct session *session, bool *signalled);

void session_free(struct session *session);
