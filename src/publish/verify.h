/* Proof that a file is on the store, for those who are about to delete its source. It keeps no
 * state; any thread may call, without the journal's lock. */
#pragma once

#include "model/guest.h"
#include "remote/remote.h"

/* Proves by SHA-256 that the store holds this content under a path of the tree. A check that a step
 * made after the wall time `since` counts, if the file is unchanged; else it is read back. A guest
 * must be able to read it. */
struct error *verify_published(struct remote *remote, const struct guest *guest, const char *path,
                               const char *sha256, int64_t since);

/* A second look at such a file, once its source is out of the way. Fails with ERROR_CONFLICT unless
 * the tree still has this content at the path, and the store a file of its size. */
struct error *verify_still_present(struct remote *remote, const struct guest *guest,
                                   const char *path, const char *sha256);
