/* Keeps files safe from SeaweedFS's cleaner of empty folders.
 *
 * Each deletion puts its folder in a queue. Seconds or minutes later the cleaner deletes that name
 * unless it has entries or a marker, and goes on with the parent. It does not notice that a file
 * has taken the name, or that an entry is arriving just then. So the folders above each deletion
 * are remembered, on the store too, for as long as they can be in the queue. One that is filled
 * again gets a marker first, and a file that takes its name waits until the cleaner has passed.
 *
 * Any thread may call these. They do nothing on other servers. */
#pragma once

#include <pthread.h>

#include "store/store.h"

struct s3_cleaner {
    atomic_bool may_run;          /* the server is SeaweedFS */
    pthread_mutex_t lock;         /* for the rest; it is held across requests */
    GHashTable *folders;          /* NULL until the store's list has been read */
    GHashTable *own;              /* the folders in .stagefs that have got their marker */
    char *decoy;                  /* a folder that was emptied after all the others */
    int64_t decoy_since, safe_at; /* by clock_steady; safe_at is 0 while the decoy is there */
};

struct s3_store;

void s3_cleaner_clear(struct s3_cleaner *cleaner);

/* Before these keys are deleted. "dir/" stands for the folder itself. */
struct error *s3_cleaner_before_delete(struct s3_store *s3, const char *const *keys, size_t count);

/* Before an object is made under the key. This can wait for as long as the cleaner takes. */
struct error *s3_cleaner_before_write(struct s3_store *s3, const char *key);
