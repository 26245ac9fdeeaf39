/* A draft collects writes on top of a base version, until sealing makes it the next version.
 *
 * The caller runs one call at a time on a draft. Functions that are marked "in a transaction" are
 * called with the journal's lock, and all others without it. Each draft has a lock all the same, as
 * any writer may spill it to make room. That lock is held across neither a request to the store nor
 * a flush, and comes before those of the spool and the stager. */
#pragma once

#include "content/content.h"

struct draft;

/* All drafts of a content. Its lock comes after the journal's. */
struct drafts *drafts_new(void);
void drafts_free(struct drafts *drafts);

/* In a transaction. `base` is 0 for an empty start. If the transaction fails, discard the draft. */
struct draft *draft_begin(struct content *content, int64_t ino, int64_t base, int64_t size);

/* May be called at any time. */
int64_t draft_size(const struct draft *draft);

/* For content_write, which has taken the room. That is the draft's unless this fails. */
struct error *draft_write(struct draft *draft, const void *data, size_t size, int64_t offset);
void draft_truncate(struct draft *draft, int64_t size);
void draft_punch(struct draft *draft, int64_t offset, int64_t size);

/* Reads the draft's own bytes of a range within it, and returns a layout of the rest, to be read
 * with content_read. */
struct error *draft_read(struct draft *draft, void *buffer, size_t size, int64_t offset,
                         GArray **rest);

/* What drafts have in the spool. */
struct draft_bytes {
    int64_t total, largest;
};
struct draft_bytes drafts_bytes(struct drafts *drafts);
/* Gives the largest drafts that have `at_least` so many bytes each, until they have `wanted`
 * together. They take no change until the caller has passed each to draft_spill. */
GPtrArray *drafts_begin_spills(struct drafts *drafts, int64_t at_least, int64_t wanted);
struct error *draft_spill(struct draft *draft);

/* Brings the draft's bytes to the disk, unless they will ride in the journal. If checksums could
 * prove them after a crash, it does so only `if_checkable`. Once it has failed, the draft can be
 * neither written nor sealed. */
struct error *draft_flush(struct draft *draft, bool if_checkable);

/* Sealing takes three steps, and after a failure it may begin again. If this gives false in
 * *on_disk, nothing may name the version before content_flush_versions. With NULL it flushes. */
struct error *draft_prepare_seal(struct draft *draft, bool *on_disk);
/* In a transaction. Returns the version, which is the base if nothing has changed. */
struct version draft_seal(struct draft *draft);
/* After that transaction has committed. Frees the draft. */
void draft_finish(struct draft *draft);

/* Drops it with its bytes, or with `set_aside` leaves them for the next start to find. */
void draft_discard(struct draft *draft, bool set_aside);
/* Waits for a spill, and lets no other begin. draft_prepare_seal does so too. */
void draft_end_changes(struct draft *draft);
/* In a transaction after that, for a draft that will not be sealed: sets its bytes aside now. If it
 * has any, a notice begins with `why`. `is_told` may be NULL. */
struct error *draft_set_aside(struct draft *draft, int64_t ino, const char *why, bool *is_told);
