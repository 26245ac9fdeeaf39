/* Fetches ahead of a program that reads a whole tree, such as cp, tar or rsync.
 *
 * One opened file proves nothing. A few that need the store, in a short time, start a walk: the
 * rest of the directory is fetched, and then the directories around it. What is fetched but never
 * opened stays within an allowance, which every further open tops up.
 *
 * Owns the walk. Any thread may call, without any lock; its own comes before the journal's. */
#pragma once

#include "adopt/listings.h"

struct prefetcher *prefetcher_new(struct tree *tree, struct content *content,
                                  struct listings *listings);
void prefetcher_free(struct prefetcher *prefetcher);

/* With NULL it only goes on, as it may once a directory has been listed. */
void prefetcher_note_open(struct prefetcher *prefetcher, const struct node *file);
void prefetcher_note_reading(struct prefetcher *prefetcher, int64_t directory, int64_t parent);
