/* What proves that bytes have arrived on the store: its own check of their hash, reading them back,
 * or their size if they went in one piece over a channel that detects damage. Any thread may call
 * these, without the journal's lock. */
#pragma once

#include "store/store.h"

/* Whether an upload in one piece that has the right size also has the right bytes. */
static inline bool store_guards_uploads(const struct store *store)
{
    return store_has(store, STORE_CHECKS_HASH | STORE_SECURE_CHANNEL);
}

/* ERROR_DAMAGED unless the file has this hash. */
struct error *read_back(struct store *store, const char *key, const char *sha256);

/* For a record, a note or a mark that was just sent. The volume depends on these, so no option
 * leaves them unchecked. */
struct error *check_text(struct store *store, const char *key, GBytes *text);
