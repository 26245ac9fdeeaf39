/* What a follower has lately seen its writer replace, move or delete on the store. It remembers a
 * few thousand names, and only decides what is downloaded when.
 *
 * Any thread may call, also with the journal's lock. Its own is a leaf. */
#pragma once

#include "model/record.h"

struct replaced *replaced_new(void);
void replaced_free(struct replaced *replaced);

/* `time` is the wall time of the record, as far as it is known. */
void replaced_note(struct replaced *replaced, const struct record *record, int64_t time);

/* Whether that has happened to the key, or a directory above it, within the last minutes. */
bool replaced_lately(struct replaced *replaced, const char *key);

/* The key under which users last found a version, or NULL. */
char *replaced_key_of(struct replaced *replaced, int64_t version);
