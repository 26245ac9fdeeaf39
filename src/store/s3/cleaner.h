/* Keeps files safe from SeaweedFS's cleaner of empty folders.
 *
 * Each deletion puts its folder in a queue. Seconds or minutes later the cleaner deletes that name
 * unless it has entries or a marker, and goes on with the parent. It does not notice that a file
 * has taken the name, or that an entry is arriving just then. So the folders above each deletion
 * are remembered, on the store too, for as long as they can be in the queue. One that is filled
 * again gets a marker first, and a file that takes its name waits until the cleaner has passed.
 *
 * Any thread may call these. They do nothing on other servers. The lock is a leaf, and guards only
 * the tables. A semaphore lets one thread at a time make the cleaner's own requests, so no deletion
 * passes the saving of its folder. A write waits for that only if its folders are concerned, and
 * nothing in STORE_META ever does. */
#pragma once

#include "store/store.h"

struct s3_store;

struct s3_cleaner *s3_cleaner_new(void);
void s3_cleaner_free(struct s3_cleaner *cleaner);

/* Before these keys are deleted. "dir/" stands for the folder itself. */
struct error *s3_cleaner_before_delete(struct s3_store *s3, const char *const *keys, size_t count);

/* Before an object is made under the key. This can wait for as long as the cleaner takes. */
struct error *s3_cleaner_before_write(struct s3_store *s3, const char *key);
