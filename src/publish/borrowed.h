/* Files whose bytes lie only under another name on the store, where an outside writer may replace
 * them without knowing: a rename, a link or a shared copy that is not published yet. It keeps no
 * state; any thread may call, without the journal's lock. */
#pragma once

#include "publish/parts.h"

struct borrowed {
    int64_t ino, version; /* the version is 0 if the file borrows nothing */
    int64_t event;        /* the latest at the time */
};

struct error *borrowed_find(const struct publish_parts *parts, int64_t ino,
                            struct borrowed *borrowed);
/* Fails if its content has been lost since. */
struct error *borrowed_check(struct journal *journal, const struct borrowed *borrowed);
