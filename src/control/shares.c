#include "control/shares.h"

#include <string.h>

#include "base/scope.h"

#define MAX_GUESTS 1024
#define MAX_OF_ONE_GUEST 64
#define MAX_LARGE_OF_ONE_GUEST 2
#define MAX_GUEST_LOCK_NAME (16 * KIB)
#define SHARED_LOCK "deletion"
#define GUESTS_PATIENCE (30 * SECOND)

struct shares {
    int64_t patience;
    pthread_mutex_t mutex;
    pthread_cond_t freed;
    GQueue all; /* struct share, the oldest first */
    unsigned guests;
};

enum {
    HAS_LARGE_MESSAGE = 1,
    IS_CHANGING = 2,
    AWAITS_LOCK = 4,
    HOLDS_LOCK = 8,
    IS_OVERDUE = 16, /* another user takes its lock, or has taken it */
};

struct share {
    struct shares *shares;
    const struct peer *peer;
    unsigned marks;
    char *lock;
    int64_t locked; /* since when, steady */
};

/* Through an attribute the owner has few rights too, as an unmount does, but always gets in. */
static bool is_guest(const struct share *share)
{
    return !share->peer->is_owner && !uid_owns_mount(share->peer->actor.uid);
}

/* How many shares of the same user have these marks. */
static unsigned count_alike(const struct share *share, unsigned marks)
{
    unsigned count = 0;
    for (const GList *link = share->shares->all.head; link; link = link->next) {
        const struct share *other = link->data;
        count +=
            other->peer->actor.uid == share->peer->actor.uid && (other->marks & marks) == marks;
    }
    return count;
}

struct shares *shares_new(int64_t patience)
{
    return NEW(struct shares, patience, .mutex = PTHREAD_MUTEX_INITIALIZER,
               .freed = PTHREAD_COND_INITIALIZER);
}

void shares_free(struct shares *shares)
{
    g_free(shares);
}

struct share *share_new(struct shares *shares, const struct peer *peer)
{
    g_autofree struct share *share = NEW(struct share, .shares = shares, .peer = peer);
    LOCKED(&shares->mutex);
    if (is_guest(share) &&
        (shares->guests >= MAX_GUESTS || count_alike(share, 0) >= MAX_OF_ONE_GUEST))
        return NULL;
    shares->guests += is_guest(share);
    g_queue_push_tail(&shares->all, share);
    return g_steal_pointer(&share);
}

void share_free(struct share *share)
{
    if (!share)
        return;
    struct shares *shares = share->shares;
    LOCKED(&shares->mutex);
    g_queue_remove(&shares->all, share);
    shares->guests -= is_guest(share);
    if (share->lock)
        pthread_cond_broadcast(&shares->freed);
    g_free(share->lock);
    g_free(share);
}

static struct error *pause_until(const struct share *share, const struct caller *caller,
                                 int64_t deadline, const char *why)
{
    TRY(caller->check(caller->context));
    if (clock_steady() >= deadline)
        return error_new(ERROR_TIMED_OUT, "%s", why);
    clock_wait(&share->shares->freed, &share->shares->mutex,
               MIN(deadline, clock_steady() + 200 * MILLISECOND));
    return NULL;
}

/* The holder's changes that are under way end first. */
static void take_if_overdue(const struct share *waiter, struct share *holder)
{
    int64_t patience = is_guest(waiter) ? GUESTS_PATIENCE : waiter->shares->patience;
    if (!is_guest(holder) || holder->peer->actor.uid == waiter->peer->actor.uid ||
        clock_steady() < holder->locked + patience)
        return;
    holder->marks |= IS_OVERDUE;
    if (!count_alike(holder, IS_CHANGING))
        holder->marks &= ~HOLDS_LOCK;
}

/* The owner comes before guests, and otherwise the older share does. */
static bool has_turn(const struct share *share)
{
    bool is_older = true, turn = true;
    for (const GList *link = share->shares->all.head; link; link = link->next) {
        struct share *other = link->data;
        is_older &= other != share;
        if (g_strcmp0(other->lock, share->lock) != 0)
            continue;
        if ((other->marks & HOLDS_LOCK) && g_str_equal(share->lock, SHARED_LOCK))
            take_if_overdue(share, other);
        bool comes_first = is_guest(other) == is_guest(share) ? is_older : is_guest(share);
        turn &= !(other->marks & HOLDS_LOCK) && !(comes_first && (other->marks & AWAITS_LOCK));
    }
    return turn;
}

struct error *share_lock(struct share *share, const struct caller *caller,
                         const struct guest *whose, const char *name, int64_t deadline)
{
    struct error *error = NULL;
    if (!name || (is_guest(share) && strlen(name) > MAX_GUEST_LOCK_NAME))
        return error_new(ERROR_USAGE, "the request has no valid name");
    LOCKED(&share->shares->mutex);
    share->lock = guest_own_name(g_str_equal(name, SHARED_LOCK) ? NULL : whose, name);
    share->marks |= AWAITS_LOCK;
    while (!error && !has_turn(share))
        error = pause_until(share, caller, deadline, "another process is still working on it");
    share->marks ^= AWAITS_LOCK | (error ? 0 : HOLDS_LOCK);
    share->locked = clock_steady();
    return error;
}

struct error *share_await_large_message(struct share *share, const struct caller *caller)
{
    int64_t deadline = clock_steady() + GUESTS_PATIENCE;
    LOCKED(&share->shares->mutex);
    while (count_alike(share, HAS_LARGE_MESSAGE) >= MAX_LARGE_OF_ONE_GUEST)
        TRY(pause_until(share, caller, deadline,
                        "the daemon has too many large requests of yours"));
    share->marks |= HAS_LARGE_MESSAGE;
    return NULL;
}

struct error *share_begin_change(struct share *share)
{
    LOCKED(&share->shares->mutex);
    if (count_alike(share, IS_OVERDUE))
        return error_new(ERROR_BUSY, "a deletion of yours has kept another user waiting for too "
                                     "long: try again once that command has ended");
    share->marks |= IS_CHANGING;
    return NULL;
}

void share_end_request(struct share *share)
{
    LOCKED(&share->shares->mutex);
    share->marks &= ~(HAS_LARGE_MESSAGE | IS_CHANGING);
}
