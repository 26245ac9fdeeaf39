/* Stores POSIX ACLs, for any thread and without any lock. The kernel enforces them. base/acl.h says
 * how they share their meaning with the mode. */
#pragma once

#include "base/acl.h"
#include "fs/fs.h"

/* `name` is one of the two attributes. A missing ACL gives NULL. */
struct error *fs_get_acl(const struct fs *fs, int64_t id, const char *name, GBytes **acl);
/* NULL removes it. An access ACL also sets the mode, and clears setgid unless `keep_setgid`. */
struct error *fs_set_acl(const struct fs *fs, const struct actor *actor, int64_t id,
                         const char *name, GBytes *acl, bool keep_setgid);
