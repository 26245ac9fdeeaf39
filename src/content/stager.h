/* The stager moves content to the store, out of sight, before any commit asks for it. It owns the
 * threads that do so, and the streams. Content that must leave the spool is spilled: see spill.h.
 *
 * A stream works behind the writer of a large file, so that little is left when that closes. It is
 * an upload like any other (see journal/uploads.h), which a commit or a spill goes on with, and it
 * counts only once they have read it back.
 *
 * Any thread calls it, without the journal's lock. Its lock comes before the spool's. */
#pragma once

#include "content/hasher.h"
#include "content/need.h"
#include "content/spool.h"

#define STREAM_STEP (8 * MIB)

struct stager *stager_new(struct content *content);
void stager_free(struct stager *stager);
struct pool *stager_threads(const struct stager *stager);

/* Says that so many bytes of a spool file, a multiple of STREAM_STEP, will not change. They are
 * handed to the disk and, where the store can append, streamed. */
void stager_offer(struct stager *stager, int64_t id, int64_t size);
/* For when they change after all, or are no longer needed. */
void stager_abandon(struct stager *stager, int64_t id);

/* What a stream or a spill has put on the store. */
struct piece {
    int64_t id; /* of the piece's version */
    char *key;
    struct store_item stored;
    struct hasher *hasher;
};
/* In a transaction. Gives a new piece its id and its key. */
void piece_name(struct journal *journal, struct piece *piece);
void piece_clear(struct piece *piece);
typedef struct piece piece_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(piece_t, piece_clear)

/* Ends the stream, for a spill. The piece has no key if nothing came of it. This fails, and can be
 * repeated, while an outage interrupts the stream. */
struct error *stager_take(struct stager *stager, int64_t id, struct piece *streamed);
/* The same for a commit. If it has begun an upload, this replaces *name by that one's, and gives
 * its size if that is certain. Fails only with ERROR_NOT_WANTED. */
struct error *stager_hand_over(struct stager *stager, struct need *need, char **name,
                               int64_t *acknowledged);

/* Whether an upload that has failed in this way is kept to go on with. What a disk has failed to
 * write may still read back from its cache. */
static inline bool upload_outlasts(const struct error *error)
{
    return error_is(error, ERROR_RETRYABLE) && !error_is(error, ERROR_IO);
}

/* Where a file in staging ends, once the bytes of an interrupted request have stopped arriving. No
 * more than `most` were sent. One that is missing or empty is ERROR_ABSENT. */
struct error *stager_find_end(struct store *store, const char *name, int64_t acknowledged,
                              int64_t most, int64_t *end);

/* Removes a file from staging, and then forgets its upload. If it fails, it can be repeated. */
struct error *stager_discard(struct content *content, const char *name);
