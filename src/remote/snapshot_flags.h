/* Tells of a snapshot's deletion on a store that is too full for a record.
 *
 * Each snapshot has two empty files there, "made" and "whole". The first comes last and goes first,
 * so it is alone only if the second was deleted on purpose, and that takes no room. The snapshot
 * then counts as deleted, and its content may go.
 *
 * Keeps no state. Called without the journal's lock, and all but the last only by the publishing
 * thread. */
#pragma once

#include "remote/remote.h"

/* For the snapshots that no record has yet. */
struct error *snapshot_flags_raise(struct store *store, struct journal *journal);
/* For those that are deleted up to that event, before any of their content goes. Readers see
 * nothing else of a deletion until its commit is done. */
struct error *snapshot_flags_lower(struct store *store, struct journal *journal,
                                   int64_t last_event);
/* Deletes those of snapshots that are gone, and adds those that are missing. */
struct error *snapshot_flags_tidy(struct remote *remote);

/* Drops the snapshots that count as deleted. A writer's next record then says so. */
struct error *snapshot_flags_obey(struct store *store, struct journal *journal, bool is_writer);
