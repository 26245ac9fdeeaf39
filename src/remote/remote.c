#include "remote/remote.h"

#include "remote/catch_up.h"
#include "remote/confirm.h"
#include "remote/trash.h"

/* This is also how long a store whose disk has gone can pass for the volume. */
#define LONGEST_TRUST (3 * SECOND)

struct remote {
    struct journal *journal;
    struct store *store;
    struct pool *workers;
    struct catch_up *catch_up;
    struct trash *trash;
    char *writer;
    _Atomic enum role role;
    struct wakeup news, answered;

    struct lease lease;
    int64_t shortest_lease;
    atomic_llong renewal_took;
    struct semaphore renewing;
};

/* One thread at a time asks, and the others wait for the answer. */
static struct error *renew(void *context)
{
    struct remote *remote = context;
    ACQUIRED(&remote->renewing);
    return remote_confirm_for_step(remote, true);
}

static struct error *load_identity(struct remote *remote)
{
    struct journal *journal = remote->journal;
    journal_enter(journal);
    remote->writer = setting_text(journal, "writer");
    if (!remote->writer)
        setting_set_text(journal, "writer", remote->writer = random_name());
    int64_t capabilities = setting_number(journal, "capabilities");
    TRY(journal_leave(journal, NULL));
    g_strlcpy(remote->store->owner, remote->writer, sizeof remote->store->owner);
    remote->store->capabilities |= capabilities & STORE_PROBED;
    remote->trash = trash_new(remote->store, remote->writer);
    return NULL;
}

struct error *remote_open(struct journal *journal, struct store *store,
                          const struct remote_options *options, struct remote **result)
{
    struct remote *remote = *result = g_new(struct remote, 1);
    *remote = (struct remote){.journal = journal,
                              .store = store,
                              .workers = pool_new(store->connections),
                              .role = options->follow ? ROLE_FOLLOWER : ROLE_CANDIDATE,
                              .news = WAKEUP_INITIALIZER,
                              .answered = WAKEUP_INITIALIZER,
                              .lease = {0, options->lease, renew, remote},
                              .shortest_lease = options->lease,
                              .renewing = SEMAPHORE_INITIALIZER(1)};
    remote->catch_up = catch_up_new(journal, store, remote->workers, &remote->news);
    return load_identity(remote);
}

void remote_close(struct remote *remote)
{
    if (!remote)
        return;
    pool_free(remote->workers);
    catch_up_free(remote->catch_up);
    trash_free(remote->trash);
    g_free(remote->writer);
    g_free(remote);
}

static struct error *confirm_part(void *context, size_t index)
{
    const struct remote *remote = context;
    return index == 0
               ? confirm_volume(remote->journal, remote->store, remote->workers, remote->role)
           : index == 1 ? confirm_no_later_record(remote->journal, remote->store)
                        : confirm_no_successor(remote->journal, remote->store, remote->writer);
}

struct error *remote_confirm_volume(struct remote *remote, bool recent)
{
    if (remote->role == ROLE_FOLLOWER)
        return remote_catch_up(remote, false, &(bool){false});
    int64_t began = clock_boot(), renewed = remote->lease.renewed;
    if (recent && renewed && began - renewed < MIN(remote->lease.length / 3, LONGEST_TRUST))
        return NULL;
    const struct lease *bound = lease_bind(NULL);
    struct error *error = pool_for(remote->workers, 3, confirm_part, remote);
    lease_bind(bound);
    if (!error) {
        remote->lease.renewed = began;
        remote->renewal_took = clock_boot() - began;
    }
    if (error_is(error, ERROR_CONFLICT)) {
        remote_doubt_claim(remote);
        wakeup_signal(&remote->news);
    }
    return error;
}

/* With the store's disk unmounted, everything would look lost or deleted. After a takeover, the new
 * writer's files would look like conflicts. */
struct error *remote_confirm_for_step(struct remote *remote, bool recent)
{
    return error_reclassify(remote_confirm_volume(remote, recent), ERROR_RETRYABLE);
}

struct error *remote_catch_up(struct remote *remote, bool thorough, bool *diverged)
{
    return catch_up_run(remote->catch_up, remote->role, thorough, diverged);
}

static void connect_and_signal(void *argument)
{
    struct remote *remote = argument;
    error_free(remote->store->ops->connect(remote->store));
    wakeup_signal(&remote->answered);
}

struct error *remote_await_answer(struct remote *remote, int64_t patience)
{
    pool_submit(remote->workers, connect_and_signal, remote, true);
    return wakeup_wait(&remote->answered, clock_steady() + patience)
               ? NULL
               : error_new(ERROR_TIMED_OUT, "%s does not answer", remote->store->name);
}

void remote_trust_claim(struct remote *remote)
{
    g_assert(remote->role != ROLE_FOLLOWER);
    remote->role = ROLE_HOLDER;
}

void remote_doubt_claim(struct remote *remote)
{
    g_assert(remote->role != ROLE_FOLLOWER);
    remote->role = ROLE_CANDIDATE;
    remote->lease.renewed = 0;
}

struct error *remote_renew_lease(struct remote *remote, const struct lease **lease)
{
    *lease = &remote->lease;
    return renew(remote);
}

int64_t remote_next_lease(const struct remote *remote)
{
    return CLAMP(5 * remote->renewal_took, remote->shortest_lease, RECORD_MAX_LEASE);
}

void remote_set_lease(struct remote *remote, int64_t length)
{
    remote->lease.length = length;
}

bool remote_holds_claim(const struct remote *remote)
{
    return remote->role == ROLE_HOLDER;
}

GPtrArray *remote_expected_steps(struct remote *remote)
{
    return catch_up_expected_steps(remote->catch_up);
}

struct wakeup *remote_wakeup(struct remote *remote)
{
    return &remote->news;
}

struct journal *remote_journal(const struct remote *remote)
{
    return remote->journal;
}

struct store *remote_store(const struct remote *remote)
{
    return remote->store;
}

struct pool *remote_workers(const struct remote *remote)
{
    return remote->workers;
}

struct trash *remote_trash(const struct remote *remote)
{
    return remote->trash;
}

const char *remote_writer(const struct remote *remote)
{
    return remote->writer;
}
