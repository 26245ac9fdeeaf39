/* Checkpoints: all that the records up to one commit say, as one flat SQLite database. A base is a
 * checkpoint without history, which stands in for records that were pruned.
 *
 * Owns the table of those that were announced. Any thread calls, with the journal's lock unless a
 * function says otherwise. An export has a connection of its own, and belongs to one thread. */
#pragma once

#include <stdatomic.h>

#include "format/checkpoint_name.h"
#include "journal/journal.h"

/* Whether the journal holds just what its records say, so that it can be exported. */
bool checkpoint_is_possible(struct journal *journal);
/* Whether applying the records since the newest checkpoint has become slow enough. */
bool checkpoint_is_due(struct journal *journal);

struct export;

/* Fixes the state to export, which is quick. Nothing may be uncommitted. */
struct error *export_begin(struct journal *journal, const char *path, bool is_base,
                           struct export **export);
/* Writes the file and frees `export`. Called without the lock. */
struct error *export_finish(struct export *export, const atomic_bool *cancelled);

/* Fills a new journal from an untrusted file, all or nothing. Nothing may be uncommitted. */
struct error *checkpoint_import(struct journal *journal, const char *path, int64_t commit);

/* History announces a checkpoint by the event "checkpoint", and a base by "prune". */
void checkpoint_announce(struct journal *journal, const struct checkpoint_name *name);
/* For one that an event of another journal has announced. */
void checkpoint_put(struct journal *journal, const struct checkpoint_name *name, int64_t event);
/* Those announced in (after, last], oldest first, as struct checkpoint_name. */
GArray *checkpoints_announced(struct journal *journal, int64_t after, int64_t last);
bool checkpoint_is_announced_by(struct journal *journal, int64_t commit);
/* The newest base that a record has announced. */
struct checkpoint_name checkpoint_base(struct journal *journal);

/* Forgets the history up to and including that base. Its row stays, as the chain's first link. */
void history_follow_pruning(struct journal *journal);
