/* POSIX ACLs, in the bytes that Linux passes as extended attributes. Pure functions.
 *
 * The rights of the owner, the mask and others have one home, the inode's mode. What a stored
 * access ACL says about those three is ignored, so chmod need not rewrite it. A stored ACL may have
 * come from a store: every function takes a malformed one as admitting only the owner. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define XATTR_ACL_ACCESS "system.posix_acl_access"
#define XATTR_ACL_DEFAULT "system.posix_acl_default"

bool acl_is_name(const char *xattr);
bool acl_is_valid(GBytes *acl);
/* The nine permission bits that stand for it. */
uint32_t acl_mode(GBytes *acl);

/* The access ACL that holds for an inode with this mode. For NULL it says what the mode does. */
GBytes *acl_for_access(GBytes *stored, uint32_t mode);
/* The default ACL that holds for a directory. */
GBytes *acl_for_default(GBytes *stored);

/* For a copy that has the same owner and group but cannot have the ACL: `mode` without each right
 * that would reach somebody to whom the ACL denies it. `stored` is an access ACL, or NULL. */
uint32_t acl_plain_mode(GBytes *stored, uint32_t mode);

enum membership { NO_MEMBER, MAYBE_MEMBER, MEMBER };

struct acl_asker {
    uint32_t uid;
    enum membership (*membership)(const void *context, uint32_t gid);
    const void *context;
};

/* Whether a valid access ACL gives rights such as R_OK | X_OK to somebody other than the owner,
 * whatever is true of the groups that they may be in. `gid` is the inode's. */
bool acl_grants(GBytes *acl, uint32_t gid, struct acl_asker asker, unsigned rights);

/* What is stored of an access ACL: all that the mode does not say. NULL if that is nothing. */
GBytes *acl_beyond_mode(GBytes *acl);
