#include "publish/expiry.h"

#include "base/scope.h"
#include "journal/attic.h"
#include "journal/references.h"
#include "journal/rescues.h"
#include "journal/timeline.h"
#include "store/clock.h"

struct expiry {
    struct journal *journal;
    struct store *store;
    int64_t keep;
    atomic_llong vouched_time;
};

struct expiry *expiry_new(struct remote *remote, int64_t keep)
{
    return NEW(struct expiry, remote_journal(remote), remote_store(remote), keep, 0);
}

void expiry_vouch_for_clock(struct expiry *expiry)
{
    expiry->vouched_time = clock_wall();
}

/* A clock that has jumped ahead looks like time that has passed, so the store's must agree. */
GPtrArray *expiry_spent_places(struct expiry *expiry)
{
    int64_t agreed = MAX(store_clock_now(expiry->store).latest, expiry->vouched_time);
    return expiry_spent_by(expiry, MIN(clock_wall(), agreed));
}

/* What a slow clock has put in the attic is due too early, by an amount that nobody knows. So
 * nothing expires until the longest promise has passed since the clock was last slow. */
static int64_t expired_up_to(struct expiry *expiry, int64_t now)
{
    int64_t since_slow = now - timeline_slow_until(expiry->journal);
    bool too_soon = since_slow < expiry->keep ||
                    (since_slow < RESCUE_PERIOD && oldest_rescue_commit(expiry->journal));
    return too_soon ? 0 : now / SECOND;
}

GPtrArray *expiry_spent_by(struct expiry *expiry, int64_t now)
{
    GPtrArray *spent = places_new();
    g_autoptr(GArray) versions = versions_unneeded(expiry->journal);
    int64_t expired = -1; /* not asked yet */
    for (unsigned i = 0; i < versions->len; i++) {
        int64_t version = g_array_index(versions, int64_t, i);
        g_autoptr(GPtrArray) places = places_of_version(expiry->journal, version);
        FOR_EACH(struct place, place, places) {
            int64_t until = attic_until(place);
            if (until && expired < 0)
                expired = expired_up_to(expiry, now);
            if (!place->ino && until <= MAX(expired, 0) &&
                !version_is_needed(expiry->journal, version, 0))
                g_ptr_array_add(spent, place_copy(place));
        }
    }
    return spent;
}
