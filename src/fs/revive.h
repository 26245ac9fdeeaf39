/* Brings back the content that an event names, which need not be part of any commit's tree. */
#pragma once

#include "fs/batch.h"

/* Where the event's inode still has the event's path, gives it the content, so that its other names
 * get that too. Otherwise it leaves operation->last_event 0, and only keeps what has the path. */
struct error *fs_revive_in_place(const struct fs *fs, const struct actor *actor,
                                 const struct event *event, struct event conclusion,
                                 struct operation *operation);

/* Makes a file with the content in a clone. It gets the attributes of the event's inode, as that is
 * now or else in `past`, which may be NULL. Failing both, it is private to the event's user. */
struct error *fs_revive_in_clone(const struct fs *fs, const struct event *event,
                                 struct journal *past, int64_t clone, const char *name);
