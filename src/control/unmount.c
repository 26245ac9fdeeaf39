#include "control/unmount.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <poll.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "control/location.h"
#include "ops/job.h"

/* For a short-lived mount namespace to end. */
#define LEAST_WAIT (30 * SECOND)
/* For commands to let go of the mount. */
#define DISMISSAL_TIME (3 * SECOND)

bool is_stagefs_mountpoint(const char *mountpoint)
{
    bool found = false;
    FILE *table = setmntent("/proc/self/mounts", "r");
    for (const struct mntent *entry; table && (entry = getmntent(table));)
        if (g_str_equal(entry->mnt_dir, mountpoint))
            found = g_str_equal(entry->mnt_type, "fuse.stagefs");
    if (table)
        endmntent(table);
    return found;
}

struct error *detach(const char *mountpoint, bool lazily)
{
    if (umount2(mountpoint, UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0)
        return NULL;
    if (errno == EBUSY)
        return error_new(ERROR_MOUNT_BUSY, "%s is in use: `fuser -vm %s` shows by whom", mountpoint,
                         mountpoint);
    const char *words[] = {"fusermount3", lazily ? "-uz" : "-u", "--", mountpoint, NULL};
    g_autofree char *complaint = NULL;
    int status = 0;
    if (!g_spawn_sync(NULL, (char **)words, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, &complaint,
                      &status, NULL))
        return error_new(ERROR_NOT_FOUND, "fusermount3 is missing: install the package fuse3");
    return status ? error_new(ERROR_MOUNT_BUSY, "%s", g_strchomp(complaint)) : NULL;
}

/* A descriptor that turns readable when the filesystem's last mount is gone, or -1. */
static int watch_for_end(const char *mountpoint)
{
    AUTO_CLOSE int fd = inotify_init1(IN_CLOEXEC);
    return fd >= 0 && inotify_add_watch(fd, mountpoint, IN_UNMOUNT) >= 0
               ? fcntl(fd, F_DUPFD_CLOEXEC, 0)
               : -1;
}

static bool ends_within(int watch, int64_t time)
{
    struct pollfd watched = {.fd = watch, .events = POLLIN};
    return watch < 0 || poll(&watched, 1, (int)MIN(time / MILLISECOND, INT_MAX)) != 0;
}

/* A command keeps the mount busy while it talks to the daemon through it. A short one is waited
 * for, and one that waits itself is sent away. */
static struct error *detach_from_commands(const char *mountpoint, const struct location *volume)
{
    int64_t deadline = clock_steady() + DISMISSAL_TIME;
    for (int idle = 0;; clock_sleep(50 * MILLISECOND)) {
        AUTO_CHANNEL channel = {.fd = -1};
        struct client quiet = client_new();
        json_auto_t *reply = NULL;
        AUTO_ERROR *error = detach(mountpoint, false);
        if (!error_is(error, ERROR_MOUNT_BUSY) || idle == 4 || clock_steady() >= deadline)
            return g_steal_pointer(&error);
        AUTO_ERROR *unasked =
            client_connect_apart(volume, &channel)
                ?: client_exchange(&quiet, &channel, request_new("dismiss"), &reply);
        if (unasked)
            return g_steal_pointer(&error);
        idle = number_in(reply, "count") ? 0 : idle + 1;
    }
}

static struct error *still_mounted(const char *mountpoint)
{
    return error_new(ERROR_BUSY,
                     "%s is unmounted, but a bind mount or another mount namespace still has the "
                     "volume: its daemon goes on until that is gone too",
                     mountpoint);
}

struct unmounting {
    struct client *client;
    const char *mountpoint;
    const struct location *volume;
    int64_t timeout; /* NEVER for the mount's own */
    int64_t drain;   /* what that comes to */
    bool leniently;
    int watch;
    json_t **synced;
};

/* A bind mount or another mount namespace keeps the daemon serving, and its end never comes. */
static struct error *detach_and_await(const struct unmounting *how, struct channel *ending)
{
    struct client quiet = client_new();
    AUTO_CHANNEL syncing = {.fd = -1};
    TRY(client_exchange(&quiet, ending, request_within("unmount", how->timeout), NULL));
    if (how->leniently) /* afterwards there is no mount through which to ask for it */
        TRY(client_connect_apart(how->volume, &syncing));
    TRY(detach_from_commands(how->mountpoint, how->volume));
    if (!ends_within(how->watch, how->leniently ? 0 : MAX(how->drain, LEAST_WAIT))) {
        if (!how->leniently)
            return still_mounted(how->mountpoint);
        AUTO_ERROR *error =
            client_exchange(&quiet, &syncing, request_within("sync", how->drain), how->synced);
        /* The last mount may have gone meanwhile, which ends the request. */
        if (!error || !ends_within(how->watch, 0))
            return g_steal_pointer(&error);
    }
    return client_exchange(&quiet, ending, NULL, NULL);
}

/* Without the state directory the daemon's end cannot be seen, so the store is waited for first. */
static struct error *sync_and_detach(const struct unmounting *how)
{
    AUTO_ERROR *error =
        client_call(how->client, how->mountpoint, request_within("sync", how->drain), how->synced);
    TRY(detach(how->mountpoint, false));
    if (error || how->leniently || ends_within(how->watch, MAX(how->drain, LEAST_WAIT)))
        return g_steal_pointer(&error);
    return still_mounted(how->mountpoint);
}

/* Takes the cause. */
static struct error *detach_unasked(const char *path, const char *mountpoint, struct error *cause)
{
    AUTO_ERROR *error = cause;
    bool dead = error_is(error, ERROR_DAEMON_DEAD) || error_is(error, ERROR_DISCONNECTED);
    TRY(detach(mountpoint, dead));
    if (dead)
        return error_new(
            ERROR_DISCONNECTED,
            "%s is unmounted, but its daemon had died: mount again to publish what it left", path);
    return error_new(ERROR_DISCONNECTED, "%s is unmounted, without waiting for its daemon: %s",
                     path, error->message);
}

struct error *unmount(struct client *client, const char *path, int64_t timeout, bool leniently,
                      json_t **synced)
{
    json_auto_t *reply = NULL;
    g_autofree char *mountpoint = path_resolve(path);
    AUTO_LOCATION volume = {0};
    AUTO_CHANNEL ending = {.fd = -1};
    if (!is_stagefs_mountpoint(mountpoint))
        return error_new(ERROR_INVALID, "%s is not the mountpoint of a stagefs", path);
    struct error *error =
        location_find_mount(mountpoint, &volume) ?: client_ask_about_daemon(&volume, &reply);
    if (!leniently && (error_is(error, ERROR_NOT_PERMITTED) || error_is(error, ERROR_DENIED)))
        return error;
    if (error) {
        error = detach_unasked(path, mountpoint, error);
        if (leniently && error_is(error, ERROR_DISCONNECTED))
            log_error(LOG_WARNING, g_steal_pointer(&error));
        return error;
    }
    AUTO_CLOSE int watch = watch_for_end(mountpoint);
    int64_t drain = timeout != NEVER ? timeout : number_in(reply, "drain");
    struct unmounting how = {client, mountpoint, &volume, timeout, drain, leniently, watch, synced};
    AUTO_ERROR *no_socket = client_connect_apart(&volume, &ending);
    return no_socket ? sync_and_detach(&how) : detach_and_await(&how, &ending);
}
