/* Takes a mount away, and waits for its daemon's end. One thread of a command calls it. */
#pragma once

#include "control/client.h"

/* The timeout is NEVER for the mount's own. With `leniently`, it also unmounts where the daemon
 * cannot be asked, and only waits for the store if the volume stays mounted elsewhere. *synced gets
 * the reply to a sync, if that was needed. */
struct error *unmount(struct client *client, const char *path, int64_t timeout, bool leniently,
                      json_t **synced);

/* Unmounts a mountpoint, with `lazily` even if it is in use. */
struct error *detach(const char *mountpoint, bool lazily);
/* Whether a stagefs is mounted exactly there. */
bool is_stagefs_mountpoint(const char *mountpoint);
