/* The way out of a store that is too full for a record: what the user has deleted, and what has
 * expired, goes before the record that says so. The publishing thread calls, while no step runs and
 * without the journal's lock. */
#pragma once

#include "publish/parts.h"

/* Sets *relieved if there was anything to delete. `now` is for attic_spent_places. */
struct error *relieve_full_store(const struct publish_parts *parts, int64_t now, bool *relieved);

/* For any thread. An inode keeps its content until the kernel forgets it, which follows its
 * deletion by a moment. */
struct error *await_deleted_inodes(const struct publish_parts *parts);

/* Examines what a failure or a crash has left of that in the trash. Every claim calls it before any
 * step runs, while the mirror still has the places of those files. */
struct error *settle_early_deletions(const struct publish_parts *parts);
