/* The store's root may belong to somebody else, and then stays open when the mount's root is
 * closed, as rsync -a of a home directory does. What stagefs has put there is closed in its place.
 * Found names are left alone, since other people may use them.
 *
 * Owns whether that is so during one commit. The publishing thread covers and uncovers, and its
 * workers call the rest, all without the journal's lock. */
#pragma once

#include "publish/modes/policy.h"

/* Freed with g_free. */
struct open_root *open_root_new(struct remote *remote, const struct policy *policy);

/* After the closing: finds out whether the root stays open, and closes what it should hide. */
struct error *open_root_cover(struct open_root *root);
/* After the opening: once the root is as on the mount, its content is owed its own modes again. */
struct error *open_root_uncover(const struct open_root *root);

bool open_root_stays_open(const struct open_root *root);
/* Takes from `access` what only the root's mode withholds at that path. */
struct error *open_root_narrow(const struct open_root *root, const char *path,
                               struct access *access);
