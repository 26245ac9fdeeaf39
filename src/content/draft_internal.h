/* Shared by draft.c, seal.c and spill.c. */
#pragma once

#include "content/draft.h"
#include "content/internal.h"

struct draft {
    struct content *content;
    int64_t id; /* of the version that it becomes */
    atomic_llong size;
    atomic_llong own_bytes; /* in the spool */

    pthread_mutex_t lock; /* against another writer, who may spill this draft to make room */
    int64_t base, base_size;
    GArray *extents;
    struct blob *blob;     /* NULL until the first write */
    int64_t slot_size;     /* how much of a slot it has written */
    struct hasher *hasher; /* NULL once a write has come out of order */

    /* The piece on the store that spilled bytes are appended to. */
    bool has_spilled;
    int64_t lost_piece; /* one that an append has destroyed */
    int64_t piece;
    struct hasher *piece_hasher;

    /* From draft_prepare_seal on. */
    bool sealing, was_flushed;
    struct version version;
    GBytes *sums, *small;
    GArray *sealed_extents;
};

/* These need the draft's lock. */
struct error *draft_read_own(struct draft *draft, void *buffer, size_t size, int64_t offset,
                             GArray **rest);
/* Moves the draft's own bytes to the store, out of sight, and frees their room. */
struct error *draft_spill(struct draft *draft);
/* Fails once spilled bytes are lost, so that no write or seal pretends otherwise. */
struct error *draft_check_intact(const struct draft *draft);
struct error *draft_leave_slot(struct draft *draft);
void draft_forget_seal(struct draft *draft);

/* In a transaction: keeps the spilled pieces from being swept while no version names them. */
void draft_hold_pieces(struct draft *draft);

void draft_free(struct draft *draft, bool keep_file);
