/* The stager moves content to the store, out of sight, before any commit asks for it. It owns the
 * threads that do so, and the streams. Content that must leave the spool is spilled: see spill.h.
 *
 * A stream works behind the writer of a large file, so that little is left when that closes. It is
 * in no journal, and counts only once it has been taken and read back. After a crash it is a
 * leftover like any other.
 *
 * Any thread calls it, without the journal's lock. Its lock comes before the spool's. */
#pragma once

#include "content/content.h"
#include "content/hasher.h"
#include "content/spool.h"

#define STREAM_STEP (8 * MIB)

struct stager *stager_new(struct content *content);
void stager_free(struct stager *stager);
struct pool *stager_threads(const struct stager *stager);

/* In a transaction. Where a piece of content lies that is staged by itself. */
char *piece_key(struct journal *journal, int64_t id);

/* Says that so many bytes of a spool file, a multiple of STREAM_STEP, will not change. They are
 * handed to the disk and, where the store can append, streamed. */
void stager_offer(struct stager *stager, int64_t id, int64_t size);
/* For when they change after all, or are no longer needed. */
void stager_abandon(struct stager *stager, int64_t id);

/* What a stream has put on the store. */
struct streamed {
    int64_t id; /* unused otherwise, so it can be the piece's version */
    struct place place;
    struct hasher *hasher;
};
void streamed_clear(struct streamed *streamed);
typedef struct streamed streamed_t;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(streamed_t, streamed_clear)

/* Ends the stream. Returns false if nothing came of it. */
bool stager_take(struct stager *stager, int64_t id, struct streamed *streamed);
