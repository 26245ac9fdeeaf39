/* Translates an inode's mode and owner into the store's terms. */
#include <unistd.h>

#include "base/acl.h"
#include "publish/modes.h"

/* For what was found, the mount shows the daemon's own numbers where it cannot use the store's. */
static int64_t wanted_user(const struct store *store, const struct node *node, bool found)
{
    bool can_give = store_has(store, STORE_LOCAL_OWNERS) && geteuid() == 0;
    return !can_give || (found && node->uid == getuid()) ? ACCESS_ANY_ID : (int64_t)node->uid;
}

/* A group that has the same rights as others is not worth a call for each new file. */
static int64_t wanted_group(const struct store *store, const struct node *node, unsigned mode,
                            bool found)
{
    bool matters = ((mode >> 3 ^ mode) & S_IRWXO) || node->ino >= FIRST_FOUND_ID;
    if (node->gid == getgid() && (found || !matters))
        return ACCESS_ANY_ID;
    return store_has(store, STORE_LOCAL_OWNERS) ? (int64_t)node->gid : ACCESS_NO_GROUP;
}

struct access wanted_access(const struct store *store, const struct node *node, GBytes *acl,
                            const char *found_at)
{
    unsigned mode = (acl_plain_mode(acl, node->mode) & ACCESSPERMS) |
                    (S_ISDIR(node->mode) ? node->mode & S_ISVTX : 0);
    return (struct access){.mode = mode,
                           .uid = wanted_user(store, node, found_at),
                           .gid = wanted_group(store, node, mode, found_at),
                           .acl_of = found_at,
                           .adds_no_writers = node->ino < FIRST_FOUND_ID};
}

struct access wanted_root_access(const struct store *store, const struct node *node, GBytes *acl)
{
    struct access access = wanted_access(store, node, acl, NULL);
    access.uid = ACCESS_ANY_ID;
    access.adds_no_writers = false; /* it gets back only what it had */
    return access;
}
