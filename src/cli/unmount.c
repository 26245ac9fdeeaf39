#include <mntent.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/path.h"
#include "cli/command.h"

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
        return error_new(ERROR_PERMANENT, EBUSY, "%s is in use: `fuser -vm %s` shows by whom",
                         mountpoint, mountpoint);
    const char *words[] = {"fusermount3", lazily ? "-uz" : "-u", "--", mountpoint, NULL};
    g_autofree char *complaint = NULL;
    int status = 0;
    if (!g_spawn_sync(NULL, (char **)words, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, &complaint,
                      &status, NULL))
        return error_new(ERROR_PERMANENT, ENOENT,
                         "fusermount3 is missing: install the package fuse3");
    return status ? error_new(ERROR_PERMANENT, EBUSY, "%s", g_strchomp(complaint)) : NULL;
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
    json_auto_t *request = json_pack("{ss}", "op", "unmount"), *answer = NULL;
    TRY(request_set_timeout(request, timeout));
    g_autofree char *mountpoint = path_resolve(rest[0]);
    if (!is_stagefs_mountpoint(mountpoint))
        return error_new(ERROR_PERMANENT, EINVAL, "%s is not the mountpoint of a stagefs", rest[0]);
    AUTO_CHANNEL channel;
    AUTO_ERROR *error = client_connect(mountpoint, &channel, NULL);
    if (error && error->errnum == ENOTCONN) {
        TRY(detach(mountpoint, true));
        return error_new(
            ERROR_RETRYABLE, ENOTCONN,
            "%s is unmounted, but its daemon had died: mount again to publish what it left",
            rest[0]);
    }
    TRY(g_steal_pointer(&error));
    TRY(channel_send(&channel, json_incref(request)));
    TRY(channel_receive(&channel, MIB, &answer));
    if (!json_object_get(answer, "ready")) {
        g_autofree char *message = shown(answer, "message");
        return error_new(ERROR_PERMANENT, EPERM, "the daemon declines: %s", message);
    }
    TRY(detach(mountpoint, false));
    return client_await(&channel, NULL, NULL, NULL);
}
