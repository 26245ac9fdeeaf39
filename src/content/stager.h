/* The stager moves content to the store, out of sight, before any commit asks for it. It owns the
 * threads that do so, and the streams. Content that must leave the spool is spilled: see spill.h.
 *
 * A stream works behind the writer of a large file, so that little is left when that closes. It is
 * in no journal, and counts only once it has been taken and read back. After a crash it is a
 * leftover like any other.
 *
 * Any thread calls it, without the journal's lock. Its lock comes before the spool's. */
#pragma once

#include "content/hasher.h"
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
/* In a transaction. Gives it its key, and an id unless it has one. */
void piece_name(struct journal *journal, struct piece *piece);
void piece_clear(struct piece *piece);
typedef struct piece piece_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(piece_t, piece_clear)

/* Ends the stream. Returns false if nothing came of it. */
bool stager_take(struct stager *stager, int64_t id, struct piece *streamed);
