/* Which name on which stagefs mount a local path means. It reads only attributes and the table of
 * mounts, and asks nothing of the control channel. */
#pragma once

#include "base/error.h"

struct location {
    char *control; /* the name of the daemon's socket, which is equal for all views of one mount */
    char *inside;  /* the path from the mount's root, as in base/path.h */
    char *anchor;  /* a local path on the mount that outlives the name: the highest in sight */
};

/* The path need not exist, and a symbolic link at its end is not followed. Gives ERROR_NOT_MOUNTED
 * for another filesystem, and ERROR_DAEMON_DEAD for a dead mount. Clear the location after an error
 * too. */
struct error *location_find(const char *path, struct location *location);
void location_clear(struct location *location);
#define AUTO_LOCATION __attribute__((cleanup(location_clear))) struct location

/* Only the socket's name, for a path that exists. */
struct error *location_control(const char *path, char **control);

/* A local path to the mount's root, below which its clones lie. A bind mount of a part of the mount
 * does not show that, so it is looked for among all mounts. */
struct error *location_root(const char *path, char **root);

/* The same name by an absolute path that still leads to it after its file has been replaced, which
 * a bind mount of that file does not. Any other path is only resolved up to its parent. */
char *location_lasting_path(const char *path);
