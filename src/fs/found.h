/* Who may use a file or directory that was found on the store. */
#pragma once

#include "journal/tree.h"
#include "store/store.h"

/* Stores the ACLs of the entry's new inode, and returns its number, mode and owner. With the
 * journal's lock. */
struct node found_permissions(struct journal *journal, const struct entry *entry,
                              const struct store_item *item);
