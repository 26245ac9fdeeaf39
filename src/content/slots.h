/* Files of the spool that small drafts borrow, since making and deleting one costs more than all
 * else that a small file needs. A slot holds a draft's bytes from its start, without holes. A
 * trailer says whose they are and how many, so that a crash leaves them to be set aside like any
 * others.
 *
 * Any thread calls it, and one at a time uses a slot. Its lock is a leaf. */
#pragma once

#include "content/folder.h"

struct slot;

struct slots *slots_new(const struct folder *spool);
void slots_free(struct slots *slots);

/* Returns NULL if none is free. The descriptor stays the slot's. */
struct slot *slot_borrow(struct slots *slots, int64_t id, int *fd);
void slot_return(struct slot *slot);

bool slot_fits(const struct slot *slot, int64_t offset, int64_t size);
/* After each write. */
struct error *slot_note_end(struct slot *slot, int64_t end);
/* Gives the file the draft's name, and the descriptor to the borrower. That returns the slot. */
struct error *slot_hand_over_file(struct slot *slot);

/* At start-up: does the same for drafts that were interrupted in a slot, which are the keys of the
 * table, and deletes the other slots. Without a table it keeps them all. */
void slots_recover(const struct folder *spool, GHashTable *interrupted);
