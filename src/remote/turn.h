/* Exclusive creation of a record on a store that offers none.
 *
 * Each writer announces itself and then lists the announcements, so of two that overlap at least
 * one sees the other and steps back. An announcement carries a lease, after which one that a dead
 * or paused writer has left counts no longer. */
#pragma once

#include "journal/record.h"
#include "store/store.h"

/* Calls `create` at a time when no other writer does so for the same number. */
struct error *turn_take(struct store *store, const struct record_head *head, int64_t size,
                        struct error *(*create)(void *context), void *context);
