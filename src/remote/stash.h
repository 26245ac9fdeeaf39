/* Keeps downloads on the local disk that are about to be needed again: records, notes and
 * checkpoints, none of which ever changes under its key. Its files have no names, so nothing is
 * left behind, and what the disk does not take is not kept.
 *
 * Any thread may call, also with a NULL stash, which keeps nothing. The lock is a leaf. */
#pragma once

#include <glib.h>
#include <stdint.h>

struct stash *stash_new(const char *directory);
void stash_free(struct stash *stash);
typedef struct stash stash_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(stash_t, stash_free)

void stash_put(struct stash *stash, const char *key, GBytes *bytes);
/* NULL and 0 if it does not have them. */
GBytes *stash_get(struct stash *stash, const char *key);
int64_t stash_size(struct stash *stash, const char *key);

/* The same for one large file, the latest. The second gives a new descriptor, or -1. */
void stash_put_file(struct stash *stash, const char *key, int fd);
int stash_get_file(struct stash *stash, const char *key);
