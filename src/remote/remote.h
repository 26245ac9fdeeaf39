/* This mount's standing on its store: whether the store is still the journal's volume, whether this
 * writer may still change it, and for a follower, what has been committed there.
 *
 * A record's number fences commits, but not the steps of one that is under way. So a writer sends
 * requests that change something only under a lease, which it renews by seeing that no successor
 * has left its mark, and a successor waits that lease out: see claim.h and trash.h.
 *
 * Owns the writer's name, its role and lease, and the workers that talk to the store. Any thread
 * may call, without the journal's lock unless a function says otherwise. Only one thread at a time
 * renews the lease, and only one catches up. */
#pragma once

#include "base/lease.h"
#include "base/pool.h"
#include "base/sync.h"
#include "journal/journal.h"
#include "store/store.h"

/* What never changes while it is open. The rest is private. */
struct remote {
    struct journal *journal;
    struct store *store;
    struct pool *workers;
    struct trash *trash;
    struct doubts *doubts;
    char *writer; /* this state directory's name on the store */
};

struct remote_options {
    bool follow;
    int64_t lease; /* the shortest that a record states */
    struct stash
        *stash; /* with history that was downloaded already, or NULL; the remote takes it */
};

/* Makes no request. Close it after an error too. */
struct error *remote_open(struct journal *journal, struct store *store,
                          const struct remote_options *options, struct remote **remote);
void remote_close(struct remote *remote);

/* Fails unless the store is still this volume, with nobody else writing in a writer's place: an
 * unmounted disk looks like an empty directory. A follower catches up instead. With `recent`, a
 * writer's proof of the last few seconds will do. */
struct error *remote_confirm_volume(struct remote *remote, bool recent);
/* The same for a commit under way, which must never give up: its errors are ERROR_RETRYABLE. */
struct error *remote_confirm_for_step(struct remote *remote, bool recent);

/* Applies the records that the journal lacks: see catch_up.h. */
struct error *remote_catch_up(struct remote *remote, bool thorough);

/* A follower applies no record until that caller of the mount resumes, or a few seconds are over.
 * One pause waits for another. */
void remote_pause(struct remote *remote, uint32_t caller);
/* Downloads what lies under a key, if it is within the limit. Then catches up as far as the commit
 * that has put it there, sets its version and pauses. With a version of 0 it has caught up fully.
 */
struct error *remote_pause_at_download(struct remote *remote, uint32_t caller, const char *key,
                                       int64_t limit, GBytes **bytes, int64_t *version);
void remote_resume(struct remote *remote, uint32_t caller);

/* Fails with ERROR_RETRYABLE if the store says nothing for that long, and leaves any other failure
 * to the next request. */
struct error *remote_await_answer(struct remote *remote, int64_t patience);

/* The writer says when it has caught up and holds the claim, and when it must find that out again.
 * A contradiction by the store does the latter too, and signals the wakeup. */
void remote_trust_claim(struct remote *remote);
void remote_doubt_claim(struct remote *remote);

/* Renews the lease if that is due, and gives it for lease_bind. */
struct error *remote_renew_lease(struct remote *remote, const struct lease **lease);
/* The length for the next record: the configured one, unless the store is too slow for that. */
int64_t remote_next_lease(struct remote *remote);
/* Requests for a record are sent under the length that it states. */
void remote_set_lease(struct remote *remote, int64_t length);

/* The rest never waits, and may be called under any lock. */

/* Whether the store is known to be this volume's and ours to write. */
bool remote_holds_claim(struct remote *remote);

/* For a follower: the steps that the writer may be running, or NULL. The caller gets a reference.
 */
GPtrArray *remote_expected_steps(struct remote *remote);

bool remote_is_paused(struct remote *remote);
/* See replaced.h. */
struct replaced *remote_replaced(struct remote *remote);

/* What the publishing thread waits on. Lower parts signal it when they have news. */
struct wakeup *remote_wakeup(struct remote *remote);
