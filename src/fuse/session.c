#include "fuse/session.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/io.h"
#include "base/log.h"
#include "base/scope.h"
#include "fuse/commands.h"
#include "fuse/loop.h"
#include "fuse/request.h"

/* The kernel holds a release back while this many reads are unanswered. It stops reading ahead
 * long before, also where it grants an ordinary user less. */
#define MAX_BACKGROUND UINT16_MAX
#define MAX_READ_AHEAD 128
#define UNMOUNT_PATIENCE_MS 1000

struct session {
    struct mount mount;
    struct loop *loop;
    pthread_t notifier; /* runs while it is mounted */
    char *mountpoint;
    int unmount_watch;
    bool mounted;
};

static void on_init(void *mount, struct fuse_conn_info *connection)
{
    /* The kernel is to clear setuid bits itself. Nothing but this daemon changes content, so a
     * new modification time is no reason to drop cached pages. */
    connection->want &=
        ~(FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_READDIRPLUS_AUTO);
    connection->want |= connection->capable & (FUSE_CAP_CACHE_SYMLINKS | FUSE_CAP_PARALLEL_DIROPS |
                                               FUSE_CAP_EXPORT_SUPPORT);
    /* Only the daemon can tell whether a default ACL takes the umask's place. */
    connection->want |= connection->capable & (FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK);
    ((struct mount *)mount)->enforces_acls = connection->want & FUSE_CAP_POSIX_ACL;
    connection->max_background = MAX_BACKGROUND;
    connection->congestion_threshold = MAX_READ_AHEAD;
}

static void log_from_libfuse(enum fuse_log_level level, const char *format, va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    log_say(MIN((int)level, LOG_NOTICE), "%s", g_strchomp(text));
}

static struct fuse_session *new_fuse_session(struct mount *mount,
                                             const struct session_options *options)
{
    struct fuse_lowlevel_ops ops = {.init = on_init};
    add_name_handlers(&ops);
    add_file_handlers(&ops);
    add_attribute_handlers(&ops);
    add_command_handlers(&ops);
    char *list = NULL;
    g_autofree char *source = g_strconcat("fsname=", options->source, NULL);
    fuse_opt_add_opt(&list, "default_permissions,subtype=stagefs");
    fuse_opt_add_opt(&list, mount->volume->config->read_only ? "ro" : "rw");
    fuse_opt_add_opt_escaped(&list, source);
    FOR_EACH(char, option, options->fuse_options)
        fuse_opt_add_opt_escaped(&list, option);
    struct fuse_args arguments = FUSE_ARGS_INIT(3, ((char *[]){"stagefs", "-o", list}));
    struct fuse_session *fuse = fuse_session_new(&arguments, &ops, sizeof ops, mount);
    fuse_opt_free_args(&arguments);
    free(list);
    return fuse;
}

/* Tells the kernel what has changed behind its back. That can wait for a running request, so it has
 * a thread of its own, which holds no lock. */
static void *notify(void *argument)
{
    const struct mount *mount = argument;
    for (struct stale_item *item; (item = stale_next(tree_stale(mount->fs->tree))); g_free(item)) {
        if (*item->name)
            fuse_lowlevel_notify_inval_entry(mount->fuse, item->id, item->name, strlen(item->name));
        else
            fuse_lowlevel_notify_inval_inode(mount->fuse, item->id, 0, 0);
    }
    return NULL;
}

/* This sends the mount a request, and a kill does not end the wait for its answer. Closing
 * /dev/fuse does, so this thread first gives up its share in all other descriptors. */
static void *add_unmount_watch(void *argument)
{
    const struct session *session = argument;
    int watch = session->unmount_watch;
    if (close_range(watch + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0 && watch > 0)
        close_range(0, watch - 1, 0);
    inotify_add_watch(watch, session->mountpoint, IN_UNMOUNT);
    return NULL;
}

/* The watch does not keep the mount busy. Without one, no file is taken for closed. */
static void watch_for_unmount(struct session *session)
{
    session->unmount_watch = inotify_init1(IN_CLOEXEC);
    pthread_join(thread_start(add_unmount_watch, session), NULL);
}

/* A share shows a device of its own, so the name tells the mount's. This statx sends no request. */
static void name_daemon(struct mount *mount, const char *mountpoint)
{
    struct statx status = {0};
    g_autofree char *unique = random_name();
    statx(AT_FDCWD, mountpoint, AT_STATX_DONT_SYNC, 0, &status);
    g_snprintf(mount->daemon, sizeof mount->daemon, "%s@%ju", unique,
               (uintmax_t)makedev(status.stx_dev_major, status.stx_dev_minor));
}

/* A power cut or a new journal may give the number of a lost file to another. A file handle must
 * not lead there, so it holds only for one journal and one boot. */
static uint32_t generation_of(const struct journal *journal)
{
    g_autofree char *path = g_build_filename(journal_directory(journal), "journal.db", NULL);
    struct statx status = {0};
    statx(AT_FDCWD, path, 0, STATX_INO | STATX_BTIME, &status);
    g_autofree char *boot = io_boot_id();
    uint64_t facts[] = {g_str_hash(boot ?: ""), status.stx_ino, status.stx_btime.tv_sec,
                        status.stx_btime.tv_nsec};
    return (uint32_t)XXH3_64bits(facts, sizeof facts);
}

struct error *session_mount(struct volume *volume, const struct session_options *options,
                            struct session **result)
{
    double timeout = (double)MIN(volume->config->refresh / 4, 3600 * SECOND) / SECOND;
    struct session *session = *result = g_new(struct session, 1);
    /* A follower's kernel asks for every name, so that a commit appears at one instant. */
    *session = (struct session){.mount = {.volume = volume,
                                          .fs = volume->fs,
                                          .commands = commands_new(options->server),
                                          .generation = generation_of(volume->journal),
                                          .entry_timeout = volume->config->read_only ? 0 : timeout,
                                          .attr_timeout = timeout},
                                .mountpoint = g_strdup(options->mountpoint),
                                .unmount_watch = -1};
    fuse_set_log_func(log_from_libfuse);
    struct fuse_session *fuse = session->mount.fuse = new_fuse_session(&session->mount, options);
    if (!fuse)
        return error_new(ERROR_USAGE, "FUSE does not take these options");
    if (fuse_set_signal_handlers(fuse) || fuse_session_mount(fuse, options->mountpoint))
        return error_new(
            ERROR_PERMANENT,
            "cannot mount on %s: FUSE needs /dev/fuse, the package fuse3, and the right to "
            "write to the mountpoint",
            options->mountpoint);
    session->mounted = true;
    name_daemon(&session->mount, options->mountpoint);
    stale_attach(tree_stale(volume->tree), true);
    session->notifier = thread_start(notify, &session->mount);
    TRY(loop_start(fuse, &session->loop));
    watch_for_unmount(session);
    return NULL;
}

const char *session_daemon(const struct session *session)
{
    return session->mount.daemon;
}

/* The notifier may be waiting for a request, so it stops while those are still served. */
static void end(struct session *session)
{
    if (session->mounted) {
        stale_attach(tree_stale(session->mount.fs->tree), false);
        pthread_join(session->notifier, NULL);
    }
    g_clear_pointer(&session->loop, loop_free);
    g_clear_pointer(&session->mount.commands, commands_free);
    if (session->mounted)
        fuse_session_unmount(session->mount.fuse);
    session->mounted = false;
}

/* An unmount drops the releases that the daemon has not read yet. A forced one or an abort looks
 * the same here, but then the filesystem lives on for the files that are still open. */
static bool was_unmounted_with_all_closed(const struct session *session)
{
    struct pollfd watch = {.fd = session->unmount_watch, .events = POLLIN};
    struct statfs status;
    return (statfs(session->mountpoint, &status) == 0 || errno != ENOTCONN) &&
           poll(&watch, 1, UNMOUNT_PATIENCE_MS) == 1;
}

struct error *session_serve(struct session *session, bool *signalled)
{
    const struct fs *fs = session->mount.fs;
    struct error *error = loop_await_end(session->loop, signalled);
    bool all_closed = !*signalled && inodes_count_unsealed(fs->inodes) > 0 &&
                      was_unmounted_with_all_closed(session);
    end(session);
    if (all_closed)
        fs_release_closed(fs);
    return error;
}

void session_free(struct session *session)
{
    if (!session)
        return;
    end(session);
    if (session->mount.fuse) {
        fuse_remove_signal_handlers(session->mount.fuse);
        fuse_session_destroy(session->mount.fuse);
    }
    scope_close(&session->unmount_watch);
    g_free(session->mountpoint);
    g_free(session);
}
