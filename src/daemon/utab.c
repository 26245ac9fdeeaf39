#include "daemon/utab.h"

#include <libmount/libmount.h>
#include <unistd.h>

#include "base/log.h"

static bool is_needed(void)
{
    return geteuid() == 0 && access("/sbin/umount.fuse.stagefs", X_OK) == 0;
}

/* Adds `entry`, or else removes the one for `target`. */
static bool update(const char *target, struct libmnt_fs *entry)
{
    struct libmnt_update *change = mnt_new_update();
    bool done = change && mnt_update_set_fs(change, 0, target, entry) == 0 &&
                mnt_update_table(change, NULL) == 0;
    mnt_free_update(change);
    return done;
}

void utab_remove(const char *mountpoint)
{
    if (is_needed())
        update(mountpoint, NULL);
}

void utab_add(const char *mountpoint)
{
    if (!is_needed())
        return;
    update(mountpoint, NULL); /* a killed daemon leaves its entry */
    struct libmnt_table *mounts = mnt_new_table_from_file("/proc/self/mountinfo");
    struct libmnt_fs *mounted =
        mounts ? mnt_table_find_target(mounts, mountpoint, MNT_ITER_BACKWARD) : NULL;
    struct libmnt_fs *entry = mnt_new_fs();
    if (!mounted || !entry || mnt_fs_set_source(entry, mnt_fs_get_source(mounted)) ||
        mnt_fs_set_target(entry, mountpoint) || mnt_fs_set_options(entry, "_netdev") ||
        !update(NULL, entry))
        log_say(LOG_WARNING, "/run/mount/utab cannot be written, so use stagefs unmount: umount "
                             "may return before the store has everything");
    mnt_unref_fs(entry);
    mnt_unref_table(mounts);
}
