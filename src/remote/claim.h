/* Who may write. The claim is a flag in the newest record, and this module gets a writer to the
 * point where it can write the record that takes it.
 *
 * Owns what the writer has learnt of its predecessor. Only the publishing thread calls, without the
 * journal's lock. */
#pragma once

#include "remote/remote.h"

/* With `takeover`, another writer's claim does not count until claim_settle. */
struct claim *claim_new(struct remote *remote, bool takeover);
void claim_free(struct claim *claim);

/* Catches up and finds out who holds it. Sets *ours if the newest record gives it to this writer.
 * Fails with ERROR_CLAIM_REFUSED if another has it, or has written past this one's changes. */
struct error *claim_examine(struct claim *claim, bool *ours);

/* Then fences the writer before, and opens this one's trash. After waiting out that writer's lease
 * it fails, so that the claim is examined again. */
struct error *claim_displace(struct claim *claim);

/* This writer has the claim now. Whoever takes it from here on keeps it. */
void claim_settle(struct claim *claim);
/* The store is too full for the claim, which may last for days. `takeover` was meant for the writer
 * that has been found, and not for one that writes later. */
void claim_postpone(struct claim *claim);

/* Until this time of clock_boot, a writer that was replaced may still send a record. */
int64_t claim_contested_until(const struct claim *claim);
