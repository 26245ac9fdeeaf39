/* A volume, mounted through libfuse. Owns the mount, its request loop and its notifier. Only the
 * main thread calls this, and it takes no lock. */
#pragma once

#include "model/command.h"
#include "volume/volume.h"

struct session_options {
    const char *source, *mountpoint;
    struct command_server server;
    const GPtrArray *fuse_options;
};

struct session;

/* Requests are served from here on. Free the session after an error too. */
struct error *session_mount(struct volume *volume, const struct session_options *options,
                            struct session **session);

/* The value of XATTR_DAEMON. */
const char *session_daemon(const struct session *session);

/* Waits until the filesystem is unmounted or a signal asks to stop; then unmounts it. */
struct error *session_serve(struct session *session, bool *signalled);

void session_free(struct session *session);
