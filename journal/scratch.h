/* A scratch entry shows whether two paths lead to one directory: it is made through one and looked
 * for through the other. It is a directory that holds one empty file, because a share may write
 * files back late, and an object store has no directories. */
#pragma once

#include "journal/journal.h"

#define SCRATCH_PREFIX ".stagefs-scratch-"
#define SCRATCH_FILE "empty"

/* The daemon notes those that it makes, so that the next mount removes what a crash has left. */
void scratch_remember(struct journal *journal, const char *key);
void scratch_forget(struct journal *journal, const char *key);
GPtrArray *scratch_remembered(struct journal *journal);
