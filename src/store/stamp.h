/* What a stamp proves.
 *
 * A write gets its stamp from the store's clock, which moves in ticks. So a stamp that was taken
 * within its own tick may be shared by a later write. It is "unproven" until the content has been
 * seen under it after that tick. The mirror and the records keep such a stamp with a mark. Any
 * thread may call; there is no lock. */
#pragma once

#include "store/store.h"

/* No stamp has a space of its own. */
#define STAMP_UNPROVEN " ?"
/* Takes the place of a stamp under which other content has been seen. It matches no file. */
#define STAMP_DISPROVEN "out of date"

/* Where the store's clock stands, seen from the tick of a file's stamp. */
enum tick {
    TICK_OVER,    /* no write can get this stamp any more */
    TICK_RUNNING, /* or it may be */
    TICK_AHEAD,   /* the file is dated in the future, so no write has got this stamp yet */
    TICK_UNKNOWN, /* the store tells no time */
};

enum tick stamp_tick(struct store *store, const struct store_item *item);

/* How long from now, at most, a write may be going on that has or gets this stamp, which was seen
 * at `noted` by this machine's clock. */
int64_t stamp_time_to_rest(struct store *store, const struct store_item *item, int64_t noted);

/* Whether a stamp from a listing is coarse, and another write could still get it. */
bool stamp_is_recent(struct store *store, const struct store_item *listed);

/* The time to give a file on the store: `mtime`, or the moment before the running tick if a write
 * could soon get that time too. So what stagefs publishes has a proven stamp from the start. */
int64_t stamp_safe_time(struct store *store, int64_t mtime);
/* Whether a file's time may have been set in that way. */
bool stamp_stands_for(const struct store_item *item, int64_t mtime);

/* The stamp, as the mirror has it, of content that is known to have been there at a moment with
 * this tick. */
char *stamp_to_text(const struct store_item *item, enum tick tick);

/* These take such a text, or NULL. The second drops the mark. */
bool stamp_is_unproven(const char *text);
struct stamp stamp_of_text(const char *text);
