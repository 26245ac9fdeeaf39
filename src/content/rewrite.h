/* Reading a file that has no checksums while others may rewrite it in place.
 *
 * A look after the read shows a rewrite by its new stamp, but only once the tick of the old stamp
 * is over. These functions cover the time until then. Downloads call them, and hold no lock. */
#pragma once

#include "content/blocks.h"
#include "content/content.h"

/* One download of an object is of one version, and nobody else writes below STORE_META. */
bool rewrite_is_possible(const struct store *store, const struct place *place);

/* Waits until every further write shows in the stamp. A file of one block does not wait long:
 * then the result is false, and it is to be read twice. */
bool rewrite_await_tick(struct store *store, const struct place *place, struct blocks *blocks);

/* Fails unless the whole file still has these bytes. */
struct error *rewrite_read_again(struct store *store, const char *key, const void *data,
                                 int64_t size);

/* A look in a thread of its own, for a caller that holds a connection and so cannot wait long. The
 * key must last until look_end, which waits for the answer and frees the look. */
struct look *look_begin(struct store *store, const char *key);
bool look_await(struct look *look, int64_t deadline);
struct error *look_end(struct look *look, struct store_item *found);
