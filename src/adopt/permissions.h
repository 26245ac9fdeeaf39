/* Who may use a file or directory that was found on the store. Called with the journal's lock. */
#pragma once

#include "journal/tree.h"
#include "store/store.h"

/* Stores the ACLs of the entry's new inode, and returns its number, mode and owner. */
struct node found_permissions(struct journal *journal, struct store *store,
                              const struct entry *entry, const struct store_item *item);
/* The mode and the owner for what an outside writer has put in the place of `old`, whose ACL the
 * caller passes on. */
struct node changed_permissions(struct journal *journal, struct store *store, struct node old,
                                const struct store_item *item);
