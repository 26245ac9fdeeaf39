/* Replays records into a scratch journal, one at a time. A player belongs to one thread, which
 * holds no journal's lock. */
#pragma once

#include "journal/journal.h"
#include "remote/log_reader.h"

struct player;

struct replay {
    /* Each record comes from here if it can, and else from the source. Either may be missing. */
    struct journal *known;
    struct log_source source;
    int64_t commit;       /* the last to be played; with 0, all that are done */
    bool from_checkpoint; /* begin at a full one if there is any, and not at the base */
};

/* `scratch` must be new. Free the player after an error too. */
struct error *player_start(const struct replay *replay, struct journal *scratch,
                           struct player **player);
/* Sets *more until the replay has reached its end, and that has been checked. */
struct error *player_next(struct player *player, bool *more);

/* The parts of that, for whoever goes on by itself. The first gives NULL unless the journal has the
 * record, and that is done. The last is called with the lock. */
struct error *player_read_known(struct journal *known, int64_t number, struct record **record);
struct error *player_needs_store(int64_t number);
void player_apply(struct journal *scratch, const struct record *record);

void player_free(struct player *player);
typedef struct player player_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(player_t, player_free)
