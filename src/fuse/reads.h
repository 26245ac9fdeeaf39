/* The reads that have not been answered yet.
 *
 * The kernel holds a handle's release back until its read-ahead is answered, and later requests
 * would then overtake the seal. So the close of a handle that has written waits for those reads.
 * Any thread may call; the lock is a leaf. */
#pragma once

#include <glib.h>

struct reads *reads_new(void);
void reads_free(struct reads *reads);

/* The link is the caller's until reads_end, which comes after the reply. Its data is the handle. */
void reads_begin(struct reads *reads, GList *read);
void reads_end(struct reads *reads, GList *read);

void reads_await(struct reads *reads, const void *handle);
