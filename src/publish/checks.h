/* What proves that bytes have arrived on the store: its own check of their hash, reading them back,
 * or their size if they went in one piece over a channel that detects damage. Any thread may call
 * these, without the journal's lock. */
#pragma once

#include "publish/publisher.h"

/* Whether an upload in one piece that has the right size also has the right bytes. */
static inline bool store_guards_uploads(const struct store *store)
{
    return store_has(store, STORE_CHECKS_HASH | STORE_SECURE_CHANNEL);
}

/* Whether users' files must be read back for want of other proof. verify=size does without. */
bool uploads_lack_proof(const struct publisher *publisher);

/* Whether the user has asked that uploads and copies of a version be read back. */
bool wants_readback(struct publisher *publisher, int64_t version);

/* ERROR_DAMAGED unless the file has this hash. */
struct error *read_back(struct store *store, const char *key, const char *sha256);

/* For a record, a note or a mark that was just sent. The volume depends on these, so no option
 * leaves them unchecked. */
struct error *check_text(struct store *store, const char *key, GBytes *text);

/* For a copy that the server has made. One that it has joined from parts is read back, and removed
 * if it is wrong; *checked says whether it was read. With an empty hash the source is read too. */
struct error *check_copy(struct publisher *publisher, const struct store_range *from,
                         const char *sha256, const char *to, bool *checked);
