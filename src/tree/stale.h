/* What the kernel has cached and must drop, since it was changed behind the kernel's back.
 *
 * Owns a queue that the tree fills and the front end's notifier thread empties. Without a front
 * end nothing is queued. Any thread may call; the lock is a leaf. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct stale_item {
    int64_t id;
    char name[]; /* in the directory `id`; empty for the inode itself */
};

struct stale;

struct stale *stale_new(void);
void stale_free(struct stale *stale);

/* Says whether a kernel is there to be told. */
void stale_attach(struct stale *stale, bool attached);
bool stale_is_attached(struct stale *stale);

/* `name` may be NULL. */
void stale_add(struct stale *stale, int64_t id, const char *name);

/* Waits for an item, and takes the one before for delivered. NULL once the kernel is detached. */
struct stale_item *stale_next(struct stale *stale);

/* Waits until all items so far have been delivered. Not with the journal's lock. */
void stale_await(struct stale *stale);

/* Until as many calls with false, the kernel is to cache no name. */
void stale_forbid_caching(struct stale *stale, bool forbid);
bool stale_allows_caching(const struct stale *stale);
