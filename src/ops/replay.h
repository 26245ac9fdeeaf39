/* A scratch journal, built from records as they were at some commit. */
#pragma once

#include "journal/journal.h"
#include "store/store.h"

/* Takes each record from `known` if that has it, and else from the store. Either may be NULL. A
 * commit of 0 takes all that are done. Gives the directory, to be removed with replay_remove. */
struct error *replay(struct journal *known, struct store *store, int64_t commit, char **directory);
void replay_remove(const char *directory);

/* The commit that a snapshot's name, a commit's number or a time means. Without the lock. */
struct error *moment_resolve(struct journal *journal, const char *text, int64_t *commit);
/* The same by a store alone. */
struct error *moment_resolve_on_store(struct store *store, const char *text, int64_t *commit);
