/* Deletes waste from staging: what failed uploads, trials and earlier processes have left.
 *
 * Owns the time of the next sweep, the scratch entries of earlier processes, the time up to which
 * the user has vouched for this machine's clock and, under a leaf lock, the outcome of the last
 * sweep. Only the publishing thread sweeps, between commits, and any thread may call the rest. All
 * is called without the journal's lock. */
#pragma once

#include "model/record.h"
#include "publish/parts.h"

struct sweeper;

/* Free it after an error too. */
struct error *sweeper_new(const struct publish_parts *parts, struct sweeper **sweeper);
void sweeper_free(struct sweeper *sweeper);

struct error *sweeper_run(struct sweeper *sweeper);
bool sweeper_has_run(const struct sweeper *sweeper);
/* The steady time of the next sweep. */
int64_t sweeper_due(const struct sweeper *sweeper);
/* Makes it due now. With `any_writer`, it takes other writers' leftovers too. */
void sweeper_request(struct sweeper *sweeper, bool any_writer);

/* As `stagefs gc` does: time counts up to now, whatever the store's clock says. */
void sweeper_vouch_for_clock(struct sweeper *sweeper);
/* The wall time that has certainly come. May be called with the journal's lock. */
int64_t sweeper_now(const struct sweeper *sweeper);

/* After a sweep and the deletion of history that goes with it. Only this serves the requests from
 * before that sweep. Keeps a copy of why something had to stay, or NULL. */
void sweeper_conclude(struct sweeper *sweeper, const struct error *failure);
/* Fails with that, or if a sweep was asked for and is not done. */
struct error *sweeper_check(struct sweeper *sweeper);

/* Adds a name for each thing that such a sweep would delete. */
struct error *sweeper_list(const struct sweeper *sweeper, bool any_writer, GPtrArray *names);

/* Deletes the packs and the note that a finished commit no longer needs. */
struct error *sweep_after_commit(const struct publish_parts *parts, const struct record *record);
