/* ACLs that a directory store has of its own, as from a default ACL on its root. On a name with an
 * ACL, the group's bits are the most that any named user or group gets. Each name is within the
 * open directory before it, and the functions that return int do so as system calls do. */
#pragma once

#include <stdbool.h>

/* Whether it has an ACL that can admit somebody to whom the bits for others deny it. */
bool dir_acl_matters(int parent, const char *name, unsigned mode);

/* Removes an ACL that would matter under this mode. */
int dir_acl_confine(int parent, const char *name, unsigned mode);

int dir_acl_copy(int from_parent, const char *from, int parent, const char *name);
