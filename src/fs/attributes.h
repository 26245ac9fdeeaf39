/* Modes, owners, times and extended attributes. fs.h has what front ends call. These own nothing,
 * and are called with the journal's lock unless they say otherwise. */
#pragma once

#include "fs/fs.h"

/* Takes the fields that `changes` names from *wanted, and leaves the result there. */
struct error *set_attributes(const struct fs *fs, const struct actor *actor, int64_t ino,
                             unsigned changes, struct node *wanted);

/* A NULL value removes it. Saves the node, with the event. */
void store_xattr(const struct fs *fs, const struct actor *actor, struct node *node,
                 const char *name, GBytes *value);

/* Does what the kernel does at any other write. Without the lock. */
struct error *drop_privileges(const struct fs *fs, const struct actor *writer, int64_t ino);
