/* The daemon's life: it opens a volume and the front ends, serves until the unmount or a signal,
 * publishes what is left, and closes them. The process's only thread calls it. It takes no lock. */
#pragma once

#include "volume/config.h"

/* Mounts on the volume's own mountpoint if `mountpoint` is NULL. Unless it stays in the foreground,
 * it returns once the mount is usable, and again in the daemon when that ends. */
struct error *daemon_mount(struct config *config, const char *mountpoint, bool foreground);

/* Serves commands with no mount, the first of them on standard input, and ends once they have all
 * left: see control/stores.h. That one hears why if the volume cannot be opened. */
struct error *daemon_serve(struct config *config, bool reads);
