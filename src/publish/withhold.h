/* Keeps a transaction whole when the store refuses a part of it, and likewise the move of a
 * directory that it will not list. What is deleted or replaced after a marker that must wait is
 * treated in the same way.
 *
 * It is taken out of the cut, with the changes that cannot go without it (plan/bonds.h). Their
 * inodes are parked, so every later cut has them again and decides anew. The store and its records
 * meanwhile have them as they were. Only the publishing thread calls. */
#pragma once

#include "model/record.h"
#include "publish/cut.h"

/* Without the journal's lock. Like staging_run, but cut->held then has no file of a transaction. */
struct error *stage_or_withhold(const struct publish_parts *parts, GHashTable *refusals,
                                struct cut *cut);
/* Without the lock, after that. Concludes the transactions that have waited and are in the cut now.
 * If there are any, it sets *outdated, since the cut lacks those events and must be made again. */
struct error *withheld_release(struct journal *journal, const struct cut *cut, bool *outdated);

/* With the lock, when the cut is amended. */
void withheld_park(struct journal *journal, struct cut *cut);
/* Without the lock. Modes follow a record's events, but the record of these inodes will be another.
 */
struct error *withheld_keep_modes(const struct publish_parts *parts, const struct cut *cut,
                                  const struct record *record);

/* The first refusal for which anything is withheld, or NULL. */
const struct held *withheld_cause(const struct cut *cut);
void withheld_free(struct withheld *withheld);
