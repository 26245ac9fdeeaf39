/* An inode's extended attributes as two sets. ACLs mean something only together with the mode and
 * the owner, so they travel with those. tree.h has the functions for single attributes. */
#pragma once

#include "journal/journal.h"

enum xattr_set { XATTRS_ACLS, XATTRS_OTHERS, XATTR_SETS };

/* 0 for an empty set. */
uint64_t xattrs_fingerprint(struct journal *journal, int64_t ino, enum xattr_set set);
/* Replaces that set of `to`. */
void xattrs_copy(struct journal *journal, int64_t from, int64_t to, enum xattr_set set);
