/* When a directory is listed on the store.
 *
 * Only visits cause listings, so an idle mount makes no requests. The first visit waits for one. A
 * later visit starts one in the background once the last is half of `refresh` old, and waits for it
 * briefly once that is three quarters old. The last quarter is left to the kernel's caches.
 *
 * Owns the age of each listing and the threads that list. Its lock is a leaf. Any thread may call;
 * functions that return an error wait, and are called without any lock. */
#pragma once

#include "adopt/changes.h"

struct listings_options {
    int64_t refresh;    /* how old a directory's listing may get */
    int64_t patience;   /* how long a visit waits for a store that makes no progress */
    bool past;          /* the tree is that of an earlier commit, which no listing can tell about */
    int64_t batch_size; /* see struct adopter */
};

struct listings *listings_new(struct tree *tree, struct content *content,
                              struct listings_options options);
/* Waits for running listings, and starts no more. */
void listings_stop(struct listings *listings);
void listings_free(struct listings *listings);

const struct adopter *listings_adopter(const struct listings *listings);
struct prefetcher *listings_prefetcher(const struct listings *listings);

struct error *listings_visit(struct listings *listings, int64_t directory);
/* As a visit, but the wait is always brief, so a store that is down fails nothing. */
struct error *listings_glance(struct listings *listings, int64_t directory);
/* The same, and waits for the first listings of all that is below, as long as those make progress
 * and no signal comes. */
struct error *listings_glance_below(struct listings *listings, int64_t directory);
/* Lists these now, side by side. */
struct error *listings_complete(struct listings *listings, const int64_t *directories,
                                size_t count);

/* The same for a caller who wants to see the store as it is now. Visits then need no listing, and
 * a failure that may pass is tried again for as long as a first visit would. */
struct error *listings_renew(struct listings *listings, const int64_t *directories, size_t count);

/* Lists it in the background, unless this process has. */
void listings_start_first(struct listings *listings, int64_t directory);
/* For a directory that has just been made here. */
void listings_mark_fresh(struct listings *listings, int64_t directory);
/* Lists it again at once, and makes the next visit wait for that. */
void listings_distrust(struct listings *listings, int64_t directory);
/* Makes the next visit to any directory list it again. */
void listings_distrust_all(struct listings *listings);
void listings_forget(struct listings *listings, int64_t directory);
