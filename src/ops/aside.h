/* Takes a local file or tree out of its writers' reach, so that what is checked is what is deleted.
 *
 * It goes to NAME.stagefs-aside, in plain sight. The files of a tree move one by one into new
 * directories there, since a program that works in a directory would follow that to a new name. */
#pragma once

#include "ops/apart.h"

char *aside_path(const char *source);

/* Keeps other commands from moving the source until *lock is closed, and puts back what one that
 * was interrupted has left aside. *recovered, unless NULL, is set if there was any. A source on a
 * stagefs mount is never aside. */
struct error *aside_claim(const struct job *job, const char *source, int *lock, bool *recovered);
/* The same without keeping the lock. */
struct error *aside_recover(const struct job *job, const char *source, bool *recovered);

/* A filesystem that has no room or no call for it gives ERROR_WRITERS_UNKNOWN. */
struct error *aside_move(struct tree source);

/* Removes the directories that the move has emptied. One that has new files gives
 * ERROR_SOURCE_CHANGED. */
struct error *aside_remove_emptied(struct tree source);

/* Replaces nothing. A file whose name is taken becomes NAME.conflict-<time>, with
 * ERROR_SOURCE_CHANGED. */
struct error *aside_put_back(const char *source);
