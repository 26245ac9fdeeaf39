/* A request that changes a real name on an object store and gets no answer may land after later
 * changes. So that name is in doubt for an hour. The journal has the request and what belongs under
 * the name, and staging has a spare copy of any file that the request would destroy. A request that
 * is seen to have landed is undone, which needs no record: the store gets back what the records
 * say. Any other change is somebody else's, and then belongs there.
 *
 * Owns the list of names that threads are working on, whose lock is a leaf. Any thread may call,
 * without the journal's lock. While no name is in doubt, nothing here uses the store or the
 * journal.
 */
#pragma once

#include "remote/late_requests.h"
#include "remote/remote.h"

struct doubts *doubts_new(struct remote *remote, bool any);
void doubts_free(struct doubts *self);

/* The next five are for the publishing thread, while no step runs. */

/* After a start or a failure of the journal, a request may be under way that the journal lacks. Its
 * commit sends it again, so the first changes are doubted, at most until this call. */
void doubts_end_recovery(struct doubts *self);
/* Ends that at once if the newest commit is so old that its requests have had their time. */
void doubts_begin_recovery(struct doubts *self, int64_t commit_time);
/* Ends it if the wave had anything left to do, since no later wave can then have begun. */
void doubts_end_wave(struct doubts *self);
/* The steady time for the next call of doubts_check. */
int64_t doubts_due(const struct doubts *self);
/* If that is due or somebody waits for the store: looks at all names that are at risk, and ends the
 * doubts whose time is over. */
struct error *doubts_check(struct doubts *self, bool is_awaited);

/* The rest is for doubt_filter.c. */

/* Sends it, and notes what has become of it. */
struct error *doubts_send(struct doubts *self, const struct doubted_change *change);

/* Whether it is a real name, and no marker of a directory. */
bool doubts_can_have(const char *key);
/* Whether the calling thread needs to ask about this file or directory. */
bool doubts_may_concern(const struct doubts *self, const char *key);
/* Takes what the caller has seen under a name. Afterwards that is what belongs there. */
struct error *doubts_review(struct doubts *self, const char *key, struct store_item *seen);
/* The same for a caller who does not know what it has seen. */
struct error *doubts_review_unseen(struct doubts *self, const char *key);
struct error *doubts_review_listing(struct doubts *self, const char *directory,
                                    struct store_listing *listing);
/* Grows after each attempt to undo something. */
unsigned doubts_undone(const struct doubts *self);
