/* ACLs that a commit removes behind the kernel's back.
 *
 * To check a permission, the kernel asks for the mode and then for the ACL. With the old mode and
 * no ACL, it would take the mask for the rights of the group. So for a moment such an inode is said
 * to have an ACL that spells out its new mode. All functions are called with the journal's lock. */
#pragma once

#include "fs/fs.h"

/* An inode that the kernel knows is about to change. */
void fading_note(struct fs *fs, int64_t ino);
/* The kernel has dropped what it knew of the inode. */
void fading_forget(struct fs *fs, int64_t ino);
bool acl_is_fading(struct fs *fs, int64_t ino);
/* After a commit: waits until the kernel has no use for old modes. Gives up the lock meanwhile. */
void fading_finish(struct fs *fs);
