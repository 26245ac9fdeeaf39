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
#include "cli/command.h"

/* For a short-lived mount namespace to end. */
#define LEAST_WAIT (30 * SECOND)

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

static struct error *announce_unmount(const char *mountpoint, json_t *request,
                                      struct channel *channel)
{
    json_auto_t *answer = NULL;
    TRY(client_connect(mountpoint, channel, NULL));
    TRY(channel_send(channel, json_incref(request)));
    TRY(channel_receive(channel, MIB, &answer));
    if (json_object_get(answer, "ready"))
        return NULL;
    g_autofree char *message = shown(answer, "message");
    return error_new(ERROR_NOT_PERMITTED, "the daemon declines: %s", message);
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

static struct error *ask_patience(const char *mountpoint, json_t *request, int64_t *time)
{
    json_auto_t *reply = NULL;
    *time = number_in(request, "timeout");
    if (json_object_get(request, "timeout"))
        return NULL;
    TRY(client_call(mountpoint, json_pack("{ss}", "op", "status"), &reply));
    json_t *settings = json_object_get(json_object_get(reply, "status"), "settings");
    *time = (int64_t)(json_number_value(json_object_get(settings, "drain")) * SECOND);
    return NULL;
}

/* A bind mount or another mount namespace keeps the daemon serving, and its end never comes. */
static struct error *detach_and_await(const char *mountpoint, json_t *request,
                                      struct channel *ending, bool leniently)
{
    int64_t time = 0;
    AUTO_CHANNEL syncing = {.fd = -1};
    /* A daemon whose journal has failed has no status, and must be unmounted all the same. */
    error_free(ask_patience(mountpoint, request, &time));
    if (leniently)
        TRY(client_connect(mountpoint, &syncing, NULL));
    AUTO_CLOSE int watch = watch_for_end(mountpoint);
    TRY(detach(mountpoint, false));
    if (ends_within(watch, leniently ? 0 : MAX(time, LEAST_WAIT))) {
        channel_close(&syncing);
        return client_await(ending, NULL, NULL, NULL);
    }
    if (!leniently)
        return error_new(ERROR_BUSY,
                         "%s is unmounted, but a bind mount or another mount namespace still has "
                         "the volume: its daemon goes on until that is gone too",
                         mountpoint);
    TRY(channel_send(&syncing, json_pack("{ss sI}", "op", "sync", "timeout", time)));
    json_auto_t *reply = NULL;
    struct error *error = client_await(&syncing, NULL, NULL, &reply);
    print_notices(stderr, json_object_get(reply, "conflicts"));
    /* The last mount may have gone meanwhile, which ends the request. */
    if (!error || !ends_within(watch, 0))
        return error;
    error_free(error);
    return client_await(ending, NULL, NULL, NULL);
}

struct error *unmount_volume(const char *path, const char *timeout, bool leniently)
{
    json_auto_t *request = json_pack("{ss}", "op", "unmount");
    TRY(request_set_timeout(request, timeout));
    g_autofree char *mountpoint = path_resolve(path);
    if (!is_stagefs_mountpoint(mountpoint))
        return error_new(ERROR_INVALID, "%s is not the mountpoint of a stagefs", path);
    AUTO_CHANNEL channel = {.fd = -1};
    AUTO_ERROR *error = announce_unmount(mountpoint, request, &channel);
    if (!error)
        return detach_and_await(mountpoint, request, &channel, leniently);
    bool dead = error_is(error, ERROR_DAEMON_DEAD) || error_is(error, ERROR_DISCONNECTED);
    if (!leniently && !dead)
        return g_steal_pointer(&error);
    TRY(detach(mountpoint, dead));
    error = !dead
                ? error_wrap(error, "%s is unmounted, without waiting for its daemon", path)
                : error_first(error_new(ERROR_DISCONNECTED,
                                        "%s is unmounted, but its daemon had died: mount again to "
                                        "publish what it left",
                                        path),
                              error);
    if (leniently)
        log_error(LOG_WARNING, g_steal_pointer(&error));
    return g_steal_pointer(&error);
}

struct error *run_unmount(const struct command *command, char **words)
{
    g_autofree char *timeout = NULL;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {TIMEOUT_OPTION(timeout), {0}};
    TRY(command_parse(
        command, words, options,
        "Without --timeout it waits as long as the mount's drain= says, by default 30 s.\n"
        "What is left then stays in the journal, and the next mount publishes it.\n",
        1, 1, &rest));
    return unmount_volume(rest[0], timeout, false);
}
