/* Writes what many workers have finished to the journal in few transactions, each of them short.
 * An item waits a few milliseconds at most, so it suits only what may be found out again after a
 * crash.
 *
 * Owns the waiting items and a thread that writes late ones. Any thread may call, without the
 * journal's lock. Its locks: `writing`, then the journal's, and a leaf for the items. */
#pragma once

#include "journal/journal.h"

/* `write` is called with the journal's lock. */
struct write_group *write_group_new(struct journal *journal,
                                    void (*write)(void *context, void *item), void *context);
/* Nothing may be waiting. */
void write_group_free(struct write_group *group);

/* Once a transaction has failed, so does every flush, and every addition that fills a group. */
struct error *write_group_add(struct write_group *group, void *item);
struct error *write_group_flush(struct write_group *group);
