/* An inode's line with only the names that have changed, so that neither a record nor the making of
 * one grows with the number of its links. See docs/format.md. The publisher's thread, with the
 * journal's lock. */
#pragma once

#include "journal/journal.h"
#include "model/record.h"

struct partial_rules {
    bool record_links; /* only one name has a place */
    bool sets_time;    /* a new time changes every place */
};

/* For an item that has only its node. Loads the names that have changed and their places, if all
 * others lie on the store as they should. Else it returns false and leaves the item as it was. */
bool partial_load(struct journal *journal, struct record_node *item, struct partial_rules rules);
