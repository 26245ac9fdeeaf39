/* A record names only content that is on the store. A file that the store has refused is in its
 * events, but its tree has the file's earlier content, or lacks it. */
#pragma once

#include "journal/journal.h"

/* For a journal that was built from records: the paths, from "/", of the files that the writer's
 * mount showed otherwise at the last commit. Unless `top` is NULL, only those at or below it. */
GPtrArray *unrecorded_paths(struct journal *past, const char *top);
