/* The directory through which a writer deletes, on a store that renames. A successor removes it,
 * which stops even a deletion that was sent and is delayed.
 *
 * The publishing thread opens and closes it, and its workers move files there. No lock is needed.
 */
#pragma once

#include "store/store.h"

/* Begins the name of a file that went there before its record, so that no step will examine it.
 * Whatever empties a trash moves such a file to a kept key instead. */
#define TRASH_EARLY "early-"

struct trash *trash_new(struct store *store, const char *writer);
void trash_free(struct trash *trash);

/* Only for a writer that holds the claim, or is about to. A store that is too full gets none. */
struct error *trash_open(struct trash *trash);
bool trash_is_open(const struct trash *trash);
/* Gives struct store_entry. */
struct error *trash_list(const struct trash *trash, GPtrArray **entries);
struct error *trash_empty(const struct trash *trash);
/* Removes it, with what is in it. */
struct error *trash_close(const struct trash *trash);
/* Removes that of another writer, and takes over what is in it. */
struct error *trash_inherit(struct trash *trash, const char *writer, bool may_be_alive);

/* The key of a name in it, or beside it if it is not open. */
char *trash_slot(const struct trash *trash, const char *name);
/* A new key in staging that a sweep leaves alone. */
char *trash_new_kept_key(void);
/* Moves a file there. The error is ERROR_RETRYABLE if the trash is gone. */
struct error *trash_move(const struct trash *trash, const char *path, const char *slot);
