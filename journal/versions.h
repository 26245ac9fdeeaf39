/* Versions, which are immutable content, and the drafts that become them. */
#pragma once

#include "journal/journal.h"
#include "model/version.h"

bool version_get(struct journal *journal, int64_t id, struct version *version);
/* Adds a version unless its id is there. `sums` may be NULL. */
void version_add(struct journal *journal, const struct version *version, GBytes *sums);
/* For this directory: before a commit, and once an inode has taken a version. See version_add. */
void version_count_new(struct journal *journal);
void version_note_counted(struct journal *journal, int64_t id);
/* The checksums of its blocks, or NULL while they are unknown. */
GBytes *version_sums(struct journal *journal, int64_t id);
void version_set_hashes(struct journal *journal, int64_t id, const struct sha256 *sha256,
                        GBytes *sums);
/* For the piece of a draft that grows on the store. */
void version_grow(struct journal *journal, int64_t id, int64_t size, GBytes *sums);
void version_set_refused(struct journal *journal, int64_t id, bool refused);
void version_set_strict(struct journal *journal, int64_t id);
void version_delete(struct journal *journal, int64_t id);

/* Notes that the store has all of it, which frees its base and its extents. */
void version_settle(struct journal *journal, int64_t id);

/* The reverse: until it is settled again, its bytes are those of a local version. */
void version_lay_on_copy(struct journal *journal, int64_t id, int64_t copy);

/* Changes whenever extents that were read before may no longer lead to their bytes. */
int64_t versions_epoch(struct journal *journal);

/* From SHA-256 to the id of a version that has a file on the store. Reads them all. */
GHashTable *versions_on_store_by_hash(struct journal *journal);

/* An array of struct extent, in order. */
GArray *extents_of(struct journal *journal, int64_t version);
void extents_replace(struct journal *journal, int64_t version, const GArray *extents);

/* Bytes that fail their checksum count as missing. */
GBytes *small_get(struct journal *journal, int64_t version);
int64_t small_size(struct journal *journal, int64_t version);
void small_put(struct journal *journal, int64_t version, const void *data, size_t size);
/* These two return the number of bytes freed. small_evict takes only what the store has. */
int64_t small_delete(struct journal *journal, int64_t version);
int64_t small_evict(struct journal *journal, int64_t wanted);
/* Adding them up takes long, so a clean end notes the sum, and the next start uses that once. */
int64_t small_total(struct journal *journal);
void small_note_total(struct journal *journal, int64_t total);

struct draft_row {
    int64_t id, ino;
    char *set_aside; /* where its bytes went after a crash, or NULL */
};

void draft_row_put(struct journal *journal, const struct draft_row *draft);
void draft_row_delete(struct journal *journal, int64_t id);
GPtrArray *draft_rows(struct journal *journal);

/* Spool files that may be deleted. The list is an array of int64_t. */
void retired_add(struct journal *journal, int64_t id);
void retired_delete(struct journal *journal, int64_t id);
bool retired_has(struct journal *journal, int64_t id);
GArray *retired_list(struct journal *journal);

/* Those whose version the store does not have, as int64_t. It reads every inode. */
GArray *inodes_with_local_content(struct journal *journal);
