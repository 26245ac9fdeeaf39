/* What proves that bytes have arrived on the store: its own check of their hash, reading them back,
 * or their size if they went in one piece over a channel that detects damage. Any thread may call
 * these, without the journal's lock. */
#pragma once

#include "publish/publisher.h"
#include "remote/checks.h"

/* Whether users' files must be read back for want of other proof. verify=size does without. */
bool uploads_lack_proof(const struct publisher *publisher);

/* Whether the user has asked that uploads and copies of a version be read back. */
bool wants_readback(struct publisher *publisher, int64_t version);

/* For a copy that the server has made. One that it has joined from parts is read back, and removed
 * if it is wrong; *checked says whether it was read. With an empty hash the source is read too. */
struct error *check_copy(struct publisher *publisher, const struct store_range *from,
                         const char *sha256, const char *to, bool *checked);
