/* The mount's entry in libmount's table of options that the kernel does not keep.
 *
 * Without one, root's umount(8) asks statfs for the type, gets "fuse", and misses the helper that
 * waits for the store. The entry says _netdev, so systemd also unmounts before the network goes. */
#pragma once

/* These do nothing unless root calls them and the helper is installed. */
void utab_add(const char *mountpoint);
void utab_remove(const char *mountpoint);
