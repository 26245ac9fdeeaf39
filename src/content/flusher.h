/* Brings the spool and the journal to the disk, in that order and in groups: on demand, and every
 * few seconds in a thread of its own. Any thread calls it, without the journal's lock. */
#pragma once

#include "content/folder.h"
#include "journal/journal.h"

struct flusher *flusher_start(struct journal *journal, const struct folder *spool);
void flusher_stop(struct flusher *flusher);

struct error *flusher_flush(struct flusher *flusher);
