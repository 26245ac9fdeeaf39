/* Brings a journal up to the store's newest record, for a cold mount, a follower and recovery
 * alike.
 *
 * Owns the record whose steps a follower expects, under a leaf lock. Any thread may call, without
 * the journal's lock, and one at a time catches up. */
#pragma once

#include "remote/confirm.h"

/* Signals `news` whenever a follower has applied a record. Takes the stash, which may be NULL. */
struct catch_up *catch_up_new(const struct remote *remote, struct wakeup *news,
                              struct stash *stash);
void catch_up_free(struct catch_up *catch_up);

/* For store_ops.expect_keys. The first pass does it again, with the records that it has brought. */
struct error *catch_up_tell_keys(const struct catch_up *catch_up);

/* A writer also applies a record that is not done, and leaves it to be finished. `thorough` lists
 * the log first, to find holes in it and to start a new journal from a checkpoint. Fails with
 * ERROR_CLAIM_REFUSED if local changes stand in the way. */
struct error *catch_up_run(struct catch_up *catch_up, enum role role, bool thorough);

/* As the functions of remote.h with these names. */
void catch_up_pause(struct catch_up *catch_up, uint32_t caller);
struct error *catch_up_pause_at_download(struct catch_up *catch_up, uint32_t caller,
                                         const char *key, int64_t limit, GBytes **bytes,
                                         int64_t *version);
void catch_up_resume(struct catch_up *catch_up, uint32_t caller);
bool catch_up_is_paused(const struct catch_up *catch_up);
struct replaced *catch_up_replaced(const struct catch_up *catch_up);

/* A reference, or NULL. May be called with the journal's lock. */
GPtrArray *catch_up_expected_steps(struct catch_up *catch_up);
