#include "ops/origin.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/io.h"
#include "base/path.h"

static bool is_mount_root(const char *path, struct statx *status)
{
    return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, status) == 0 &&
           (status->stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

json_t *origin_of(const char *path)
{
    struct statx status = {0};
    struct statfs filesystem = {0};
    g_autofree char *above = g_strdup(path);
    while (!is_mount_root(*above ? above : "/", &status) && path_pop(above)) {
    }
    const char *root = *above ? above : "/";
    statfs(root, &filesystem);
    json_t *origin =
        json_pack("{sI sI}", "type", (json_int_t)filesystem.f_type, "ino", status.stx_ino);
    field_put_text(origin, "root", root);
    if (status.stx_mask & STATX_BTIME)
        field_put_number(origin, "born",
                         clock_from_timespec(
                             (struct timespec){status.stx_btime.tv_sec, status.stx_btime.tv_nsec}));
    bool in_memory = filesystem.f_type == TMPFS_MAGIC || filesystem.f_type == RAMFS_MAGIC;
    g_autofree char *boot = in_memory ? io_boot_id() : NULL;
    field_put_text(origin, "boot", boot);
    return origin;
}

enum origin origin_find(json_t *noted, const char *path)
{
    json_auto_t *present = noted ? origin_of(path) : NULL;
    if (!noted || json_equal(noted, present))
        return ORIGIN_HERE;
    g_autofree char *boot = json_object_get(noted, "boot") ? io_boot_id() : NULL;
    return boot && !has_word(noted, "boot", boot) ? ORIGIN_GONE : ORIGIN_ELSEWHERE;
}
