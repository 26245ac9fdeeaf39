#include "remote/remote.h"

#include "base/scope.h"
#include "model/record.h"
#include "remote/catch_up.h"
#include "remote/confirm.h"
#include "remote/doubt_filter.h"
#include "remote/trash.h"

/* This is also how long a store whose disk has gone can pass for the volume. */
#define LONGEST_TRUST (3 * SECOND)

struct standing {
    struct remote remote;
    struct catch_up *catch_up;
    _Atomic enum role role;
    struct wakeup news, answered;

    struct lease lease;
    int64_t shortest_lease;
    atomic_llong renewal_took;
    struct semaphore renewing;
};

static struct standing *standing_of(struct remote *remote)
{
    return (struct standing *)remote;
}

/* One thread at a time asks, and the others wait for the answer. */
static struct error *renew(void *remote)
{
    ACQUIRED(&standing_of(remote)->renewing);
    return remote_confirm_for_step(remote, true);
}

struct error *remote_open(struct journal *journal, struct store *store,
                          const struct remote_options *options, struct remote **result)
{
    struct standing *self =
        NEW(struct standing, {journal, store, .workers = pool_new(store->connections)},
            .role = options->follow ? ROLE_FOLLOWER : ROLE_CANDIDATE, .news = WAKEUP_INITIALIZER,
            .answered = WAKEUP_INITIALIZER, .lease = {0, options->lease, renew, NULL},
            .shortest_lease = options->lease, .renewing = SEMAPHORE_INITIALIZER(1));
    struct remote *remote = *result = self->lease.context = &self->remote;
    self->catch_up = catch_up_new(remote, &self->news, options->stash);
    journal_enter(journal);
    remote->writer = setting_text(journal, "writer");
    if (!remote->writer)
        setting_set_text(journal, "writer", remote->writer = random_name());
    int64_t capabilities = setting_number(journal, "capabilities");
    remote->trash = trash_new(store, remote->writer);
    remote->doubts = doubts_new(remote, doubted_any(journal));
    TRY(journal_leave(journal, NULL));
    if (store_has(store, STORE_OBJECTS) && !options->follow)
        doubt_filter_add(store, remote->doubts);
    g_strlcpy(store->owner, remote->writer, sizeof store->owner);
    store->capabilities |= capabilities & STORE_PROBED;
    return catch_up_tell_keys(self->catch_up);
}

void remote_close(struct remote *remote)
{
    if (!remote)
        return;
    pool_free(remote->workers);
    catch_up_free(standing_of(remote)->catch_up);
    trash_free(remote->trash);
    doubts_free(remote->doubts);
    g_free(remote->writer);
    g_free(remote);
}

static struct error *confirm_part(void *remote, size_t index)
{
    return index == 0   ? confirm_volume(remote, standing_of(remote)->role)
           : index == 1 ? confirm_no_later_record(remote)
                        : confirm_no_successor(remote);
}

struct error *remote_confirm_volume(struct remote *remote, bool recent)
{
    struct standing *self = standing_of(remote);
    if (self->role == ROLE_FOLLOWER)
        return remote_catch_up(remote, false);
    int64_t began = clock_boot(), renewed = self->lease.renewed;
    if (recent && renewed && began - renewed < MIN(self->lease.length / 3, LONGEST_TRUST))
        return NULL;
    const struct lease *bound = lease_bind(NULL);
    struct error *error = pool_for(remote->workers, 3, confirm_part, remote);
    lease_bind(bound);
    if (!error) {
        self->lease.renewed = began;
        self->renewal_took = clock_boot() - began;
    }
    if (error_is(error, ERROR_CONFLICT)) {
        remote_doubt_claim(remote);
        wakeup_signal(&self->news);
    }
    return error;
}

/* With the store's disk unmounted, everything would look lost or deleted. After a takeover, the new
 * writer's files would look like conflicts. */
struct error *remote_confirm_for_step(struct remote *remote, bool recent)
{
    return error_reclassify(remote_confirm_volume(remote, recent), ERROR_RETRYABLE);
}

struct error *remote_catch_up(struct remote *remote, bool thorough)
{
    return catch_up_run(standing_of(remote)->catch_up, standing_of(remote)->role, thorough);
}

void remote_pause(struct remote *remote, uint32_t caller)
{
    catch_up_pause(standing_of(remote)->catch_up, caller);
}

struct error *remote_pause_at_download(struct remote *remote, uint32_t caller, const char *key,
                                       int64_t limit, GBytes **bytes, int64_t *version)
{
    return catch_up_pause_at_download(standing_of(remote)->catch_up, caller, key, limit, bytes,
                                      version);
}

void remote_resume(struct remote *remote, uint32_t caller)
{
    catch_up_resume(standing_of(remote)->catch_up, caller);
}

bool remote_is_paused(struct remote *remote)
{
    return catch_up_is_paused(standing_of(remote)->catch_up);
}

struct replaced *remote_replaced(struct remote *remote)
{
    return catch_up_replaced(standing_of(remote)->catch_up);
}

static void connect_and_signal(void *argument)
{
    struct remote *remote = argument;
    error_free(remote->store->ops->connect(remote->store));
    wakeup_signal(&standing_of(remote)->answered);
}

struct error *remote_await_answer(struct remote *remote, int64_t patience)
{
    pool_submit(remote->workers, connect_and_signal, remote, true);
    return wakeup_wait(&standing_of(remote)->answered, clock_steady() + patience)
               ? NULL
               : error_new(ERROR_TIMED_OUT, "%s does not answer", remote->store->name);
}

void remote_trust_claim(struct remote *remote)
{
    g_assert(standing_of(remote)->role != ROLE_FOLLOWER);
    standing_of(remote)->role = ROLE_HOLDER;
}

void remote_doubt_claim(struct remote *remote)
{
    g_assert(standing_of(remote)->role != ROLE_FOLLOWER);
    standing_of(remote)->role = ROLE_CANDIDATE;
    standing_of(remote)->lease.renewed = 0;
}

struct error *remote_renew_lease(struct remote *remote, const struct lease **lease)
{
    *lease = &standing_of(remote)->lease;
    return renew(remote);
}

int64_t remote_next_lease(struct remote *remote)
{
    const struct standing *self = standing_of(remote);
    return CLAMP(5 * self->renewal_took, self->shortest_lease, RECORD_MAX_LEASE);
}

void remote_set_lease(struct remote *remote, int64_t length)
{
    standing_of(remote)->lease.length = length;
}

bool remote_holds_claim(struct remote *remote)
{
    return standing_of(remote)->role == ROLE_HOLDER;
}

GPtrArray *remote_expected_steps(struct remote *remote)
{
    return catch_up_expected_steps(standing_of(remote)->catch_up);
}

struct wakeup *remote_wakeup(struct remote *remote)
{
    return &standing_of(remote)->news;
}
