/* Which name on which stagefs mount a local path means. It reads only attributes and the table of
 * mounts, and asks nothing of the control channel. */
#pragma once

#include "ops/access.h"

/* As `locate` of struct access. */
struct error *location_find(const char *path, struct location *location);

/* For a request about the mount as a whole, by a path that exists. A symbolic link is followed, and
 * `inside` stays NULL. So does `top_inside` if the daemon cannot tell it. */
struct error *location_find_mount(const char *path, struct location *location);

/* The mountpoints of the location's volume in this namespace. */
GPtrArray *location_mounts(const struct location *location);

/* Whether the whole of a store, or of the volume of that name, is mounted exactly there. Any will
 * do for a NULL store. */
bool location_is_mount_of(const char *mountpoint, const char *store, const char *name);

/* The same name by an absolute path that still leads to it after its file has been replaced, which
 * a bind mount of that file does not. Any other path is only resolved up to its parent. */
char *location_lasting_path(const char *path);
