/* Exclusive creation of a record on a store that offers none.
 *
 * Each writer announces itself and then lists the announcements, so of two that overlap at least
 * one sees the other and steps back. An announcement carries a lease, after which one that a dead
 * or paused writer has left counts no longer. */
#pragma once

#include "base/lease.h"
#include "model/record.h"
#include "store/store.h"

/* Waits until no other writer is creating a record of that number. That holds under the lease. */
struct error *turn_take(struct store *store, const struct record_head *head, int64_t size,
                        struct lease *lease, char **announcement);
void turn_end(struct store *store, const char *announcement);
