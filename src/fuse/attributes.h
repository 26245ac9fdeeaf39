/* Attributes that every inode has, though none lists them. */
#pragma once

#define XATTR_CONTROL "system.stagefs.control" /* the name of the daemon's socket */
#define XATTR_PATH "system.stagefs.path"       /* a path from the root; any one, for a hard link */
