/* The rows that turn a draft into a version, at a cost in proportion to what was written. A seal
 * belongs to one draft, and has no lock. */
#pragma once

#include "content/hasher.h"
#include "content/overlay.h"

struct seal;

/* Without the journal's lock. `hasher` has the bytes that were written in order, or is NULL. Free
 * the seal even after a failure. */
struct error *seal_prepare(struct journal *journal, const struct overlay *overlay, int64_t size,
                           const struct hasher *hasher, struct seal **seal);
void seal_free(struct seal *seal);

/* In a transaction. Returns the version, which is the base if nothing has changed. */
struct version seal_record(struct journal *journal, struct seal *seal);

/* Whether the version's own bytes stay in the spool. If not, so many go into the journal. */
bool seal_uses_spool(const struct seal *seal);
int64_t seal_journal_bytes(const struct seal *seal);
