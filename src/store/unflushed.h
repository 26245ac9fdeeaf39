/* The names that have changed on a store and may not be on its disk yet, for back ends that flush
 * each by itself. Any thread may call. Its lock is a leaf, and is not held during a flush. */
#pragma once

#include "store/store.h"

struct unflushed *unflushed_new(void);
void unflushed_free(struct unflushed *unflushed);

void unflushed_note(struct unflushed *unflushed, const char *key);
void unflushed_note_parent(struct unflushed *unflushed, const char *key);

/* These two enclose a rename, whatever comes of it. */
void unflushed_begin_rename(struct unflushed *unflushed, enum store_type type);
void unflushed_end_rename(struct unflushed *unflushed, enum store_type type, const char *from,
                          const char *to);

/* Calls flush_key for each name. After an error they all count as unflushed again. */
struct error *unflushed_flush(struct store *store,
                              struct error *(*flush_key)(struct store *, const char *key));

/* For an fsync that has lost something which cannot be written again. The next one would succeed
 * without it, so every later flush fails. Takes the error, and returns what to report. */
struct error *unflushed_give_up(struct unflushed *unflushed, struct error *cause);
