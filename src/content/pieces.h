/* The pieces that a draft has on the store, and how much of them it still uses. Writes leave waste
 * in them, which only a new piece with the remaining bytes can free. Moving those of the emptiest
 * whenever there is more waste than use keeps all pieces below three times the file's size, and
 * sends on average at most one byte again for each that was written.
 *
 * They belong to a spill, which calls without the journal's lock unless a function says otherwise.
 * A layout is the draft's. */
#pragma once

#include "content/content.h"

struct pieces *pieces_new(struct content *content);
void pieces_free(struct pieces *pieces);

/* For a new piece, or one that has grown. */
void pieces_add(struct pieces *pieces, int64_t id, int64_t size);

/* Reads at most `most` bytes that are worth moving into *bytes. Gives extents that lead from their
 * offsets there to those in the file, and none if the waste can be borne. */
struct error *pieces_read_to_move(const struct pieces *pieces, const GArray *layout, int64_t most,
                                  GArray *extents, char **bytes);

/* Deletes those that the layout no longer uses, and that nothing in the journal needs. */
struct error *pieces_drop_unused(struct pieces *pieces, const GArray *layout);
