/* The blocks of one version that the cache has, or is getting, and how it is being read.
 *
 * A block on the disk counts only once it has matched its checksum in this process, so no crash can
 * leave the cache wrong. A large file that is read in order for the first time has transient
 * blocks, which stay in memory until the reader has passed them: writing them would cost more than
 * downloading them and push out all else, and the kernel keeps their pages anyway. Blocks for which
 * the cache has no room are transient too.
 *
 * Readers and downloads call it while they use the version's file, whose descriptor is `fd`. Each
 * table has a lock, which is a leaf and is not held while bytes are read or hashed. */
#pragma once

#include "base/patience.h"
#include "content/hasher.h"

#define MOST_READ_AHEAD 64 /* blocks */

/* `sums` is NULL for a file that was found on the store and never read whole. `fd` is -1 if the
 * file is known to be empty. */
struct blocks *blocks_new(int64_t size, GBytes *sums, int fd);
void blocks_free(struct blocks *blocks);
int64_t blocks_size(const struct blocks *blocks);
/* A new reference, or NULL. */
GBytes *blocks_sums(struct blocks *blocks);

/* What downloads have found out about the file on the store, for later ones. */
enum blocks_fact {
    FACT_DAMAGE_REPORTED = 1,
    FACT_STAMP_RESTED = 2,
    FACT_NO_SECOND_CONNECTION = 4,
    FACT_SOON_GONE = 8, /* so its blocks go to the disk, however it is read */
};
/* Returns whether it was known already. */
bool blocks_learn(struct blocks *blocks, enum blocks_fact fact);
bool blocks_know(const struct blocks *blocks, enum blocks_fact fact);

/* For readers. A block cannot be evicted between the first and the last of these calls. The first
 * returns how many blocks from this one on should be on their way, at most `most`. */
int64_t blocks_begin_read(struct blocks *blocks, int64_t index, int64_t most);
struct block_wait {
    struct patience patience;
    unsigned failures, attempts;
    bool absent;
};
/* Waits for the block. If that sets `absent`, start a download and call again. */
struct error *blocks_await(struct blocks *blocks, int fd, int64_t index, struct block_wait *wait);
struct error *blocks_read(struct blocks *blocks, int fd, void *buffer, size_t size, int64_t offset);
void blocks_end_read(struct blocks *blocks, int64_t index);

/* The blocks that one download has still to bring. An open-ended one, of which there is at most
 * one, claims more for as long as the reader keeps up with it. */
struct claim {
    int64_t next, end;
    int64_t last_end; /* up to which `end` may grow; 0 unless it is open-ended */
};

bool blocks_is_absent(struct blocks *blocks, int64_t index);
/* Shortens the claim to the absent blocks at its start. Returns false if it gets none. */
bool blocks_claim(struct blocks *blocks, struct claim *claim);
/* Claims the blocks that the reader's window has come to. With none left, waits a while. */
void blocks_extend_claim(struct blocks *blocks, struct claim *claim);
/* Takes the error, if there is one, for the readers that wait. */
void blocks_end_claim(struct blocks *blocks, const struct claim *claim, struct error *error);

/* Only getting further into a block than any download before is progress. */
void blocks_note_reached(struct blocks *blocks, int64_t index, size_t bytes);
void blocks_note_progress(struct blocks *blocks);
/* Whether a reader is waiting for it. */
bool blocks_is_awaited(struct blocks *blocks, int64_t index);
bool blocks_may_be_transient(struct blocks *blocks, int64_t index);
/* Announces a checked block. It takes `transient`, or lies in the file if that is NULL. */
void blocks_add(struct blocks *blocks, int64_t index, char *transient);
/* Hashes the blocks that are next in order, if the version has no hashes. Gives the hasher to the
 * one caller that completes it. */
struct hasher *blocks_hash(struct blocks *blocks, int fd);

int64_t blocks_count_transient(struct blocks *blocks);
/* For a file that has no users. */
void blocks_drop_transient(struct blocks *blocks);

/* Returns the bytes freed. `greedy` also takes what was fetched ahead and not read yet. */
int64_t blocks_evict(struct blocks *blocks, int fd, int64_t wanted, bool greedy);
/* The same for one block in memory. Returns whether there was one. */
bool blocks_evict_transient(struct blocks *blocks, bool greedy);
