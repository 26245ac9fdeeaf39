#include <fcntl.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "fuse/internal.h"

/* Requests that wait for the store hold a thread each, and must never take them all. */
#define MAX_THREADS 1024
#define MAX_BACKGROUND 512

static void on_init(void *session, struct fuse_conn_info *connection)
{
    /* The kernel is to clear setuid bits itself. Nothing but this daemon changes content, so a
     * new modification time is no reason to drop cached pages. */
    connection->want &=
        ~(FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_READDIRPLUS_AUTO);
    connection->want |= connection->capable & (FUSE_CAP_CACHE_SYMLINKS | FUSE_CAP_PARALLEL_DIROPS);
    /* Only the daemon can tell whether a default ACL takes the umask's place. */
    connection->want |= connection->capable & (FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK);
    ((struct session *)session)->enforces_acls = connection->want & FUSE_CAP_POSIX_ACL;
    connection->max_background = MAX_BACKGROUND;
    connection->congestion_threshold = MAX_BACKGROUND / 4 * 3;
}

static void log_from_libfuse(enum fuse_log_level level, const char *format, va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    log_say(MIN((int)level, LOG_NOTICE), "%s", g_strchomp(text));
}

static struct fuse_session *new_fuse_session(struct session *session,
                                             const struct session_options *options)
{
    struct fuse_lowlevel_ops ops = {.init = on_init};
    add_name_handlers(&ops);
    add_file_handlers(&ops);
    add_attribute_handlers(&ops);
    char *list = NULL;
    g_autofree char *source = g_strconcat("fsname=", options->source, NULL);
    fuse_opt_add_opt(&list, "default_permissions,subtype=stagefs");
    fuse_opt_add_opt(&list, fs_options(session->fs)->read_only ? "ro" : "rw");
    fuse_opt_add_opt_escaped(&list, source);
    FOR_EACH(char, option, options->fuse_options)
        fuse_opt_add_opt_escaped(&list, option);
    struct fuse_args arguments = FUSE_ARGS_INIT(3, ((char *[]){"stagefs", "-o", list}));
    struct fuse_session *fuse = fuse_session_new(&arguments, &ops, sizeof ops, session);
    fuse_opt_free_args(&arguments);
    free(list);
    return fuse;
}

struct error *session_mount(struct fs *fs, const struct session_options *options,
                            struct session **result)
{
    double timeout = (double)MIN(fs_options(fs)->refresh / 4, 3600 * SECOND) / SECOND;
    struct session *session = *result = g_new(struct session, 1);
    /* A follower's kernel asks for every name, so that a commit appears at one instant. */
    *session = (struct session){.fs = fs,
                                .control = g_strdup(options->control),
                                .mountpoint = g_strdup(options->mountpoint),
                                .entry_timeout = fs_options(fs)->read_only ? 0 : timeout,
                                .attr_timeout = timeout,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER};
    fuse_set_log_func(log_from_libfuse);
    session->fuse = new_fuse_session(session, options);
    if (!session->fuse)
        return error_new(ERROR_USAGE, "FUSE does not take these options");
    if (fuse_set_signal_handlers(session->fuse) ||
        fuse_session_mount(session->fuse, options->mountpoint))
        return error_new(
            ERROR_PERMANENT,
            "cannot mount on %s: FUSE needs /dev/fuse, the package fuse3, and the right to "
            "write to the mountpoint",
            options->mountpoint);
    session->mounted = true;
    struct statx root;
    if (statx(AT_FDCWD, options->mountpoint, AT_STATX_DONT_SYNC, 0, &root) == 0)
        session->device = makedev(root.stx_dev_major, root.stx_dev_minor);
    return NULL;
}

static void unmount(struct session *session)
{
    if (session->mounted)
        fuse_session_unmount(session->fuse);
    session->mounted = false;
}

struct error *session_serve(struct session *session, bool *signalled)
{
    struct fuse_loop_config *loop = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(loop, MAX_THREADS);
    fuse_loop_cfg_set_idle_threads(loop, 16);
    invalidator_start(session);
    int outcome = fuse_session_loop_mt(session->fuse, loop);
    fuse_loop_cfg_destroy(loop);
    *signalled = outcome > 0;
    /* Unmounting first fails the requests that an invalidation may be waiting for. */
    unmount(session);
    invalidator_stop(session);
    return outcome < 0 ? error_system(-outcome, "serve %s", session->mountpoint) : NULL;
}

void session_free(struct session *session)
{
    if (!session)
        return;
    unmount(session);
    if (session->fuse) {
        fuse_remove_signal_handlers(session->fuse);
        fuse_session_destroy(session->fuse);
    }
    g_free(session->control);
    g_free(session->mountpoint);
    g_free(session);
}
