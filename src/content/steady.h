/* Reading a file that has no checksums while others may rewrite it in place.
 *
 * A look after the read shows a rewrite by its new stamp, but only once the tick of the old stamp
 * is over. These functions, which take no lock, cover the time until then. */
#pragma once

#include "content/internal.h"

/* One download of an object is of one version, and nobody else writes below STORE_META. */
bool steady_may_be_rewritten(const struct store *store, const struct place *place);

/* Waits until every further write shows in the stamp. A file of one block does not wait long:
 * then the result is false, and it is to be read twice. */
bool steady_await(struct store *store, const struct place *place, struct cached *cached);

/* Fails unless the whole file still has these bytes. */
struct error *steady_read_again(struct store *store, const char *key, const void *data,
                                int64_t size);

/* A look in a thread of its own, for a caller that holds a connection and so cannot wait long. The
 * key must last until steady_look_end, which waits for the answer and frees the look. */
struct steady_look;
struct steady_look *steady_look_begin(struct store *store, const char *key);
bool steady_look_await(struct steady_look *look, int64_t patience);
struct error *steady_look_end(struct steady_look *look, struct store_item *found);
