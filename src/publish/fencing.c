/* The writer's lease, and a successor's wait for its end. */
#include "publish/fencing.h"

#include "publish/internal.h"

/* This is also how long a store whose disk has gone can pass for the volume. */
#define LONGEST_TRUST (3 * SECOND)
#define POLL_INTERVAL (250 * MILLISECOND)

static int64_t renewal_interval(const struct publisher *publisher)
{
    return MIN(publisher->lease.length / 3, LONGEST_TRUST);
}

int64_t fencing_next_lease(const struct publisher *publisher)
{
    return CLAMP(5 * publisher->renewal_took, publisher->options.lease, RECORD_MAX_LEASE);
}

static struct error *read_newest(struct publisher *publisher, struct record_head *head)
{
    journal_enter(publisher->journal);
    record_head_get(publisher->journal, 0, head);
    return journal_leave(publisher->journal, NULL);
}

static struct error *replaced(void)
{
    return error_new(ERROR_OTHER_WRITER, "another writer has taken the store over");
}

static struct error *confirm_no_later_record(struct publisher *publisher)
{
    struct record_head before, after;
    bool exists = false;
    TRY(read_newest(publisher, &before));
    TRY(records_has(publisher->store, before.number + 1, &exists));
    TRY(read_newest(publisher, &after));
    return exists && after.number == before.number ? replaced() : NULL;
}

static struct error *confirm_no_successor(struct publisher *publisher)
{
    struct record_head head;
    g_autofree char *successor = NULL;
    g_autoptr(record_t) found = NULL;
    TRY(read_newest(publisher, &head));
    if (head.state == RECORD_PREPARED)
        TRY(records_read(publisher->store, head.number, &found, NULL));
    if (found && !g_str_equal(found->head.hash.hex, head.hash.hex))
        return replaced();
    if (head.state != RECORD_PREPARED || found)
        TRY(records_read_successor(publisher->store, head.number, &successor));
    return successor && !g_str_equal(successor, publisher->writer) ? replaced() : NULL;
}

static struct error *confirm_part(void *publisher, size_t index)
{
    return (index == 0   ? confirm_volume
            : index == 1 ? confirm_no_later_record
                         : confirm_no_successor)(publisher);
}

struct error *publisher_confirm_volume(struct publisher *publisher, bool recent)
{
    if (publisher->options.follow)
        return follow_once(publisher, false);
    int64_t began = clock_boot(), renewed = publisher->lease.renewed;
    if (recent && renewed && began - renewed < renewal_interval(publisher))
        return NULL;
    const struct lease *bound = lease_bind(NULL);
    struct error *error = pool_for(publisher->workers, 3, confirm_part, publisher);
    lease_bind(bound);
    if (!error) {
        publisher->lease.renewed = began;
        publisher->renewal_took = clock_boot() - began;
    }
    if (error_is(error, ERROR_CONFLICT)) {
        content_allow_spill(publisher->content, false);
        journal_enter(publisher->journal);
        publisher->ready = false;
        publisher->lease.renewed = 0;
        pthread_cond_broadcast(&publisher->wake);
        error_free(journal_leave(publisher->journal, NULL));
    }
    return error;
}

/* With the store's disk unmounted, everything would look lost or deleted. After a takeover, the new
 * writer's files would look like conflicts. */
struct error *confirm_still_there(struct publisher *publisher, bool recent)
{
    struct error *error = publisher_confirm_volume(publisher, recent);
    if (error)
        error_reclassify(error, ERROR_RETRYABLE);
    return error;
}

/* One thread at a time asks, and the others wait for the answer. */
struct error *fencing_renew(void *context)
{
    struct publisher *publisher = context;
    LOCKED(&publisher->renewing);
    return confirm_still_there(publisher, true);
}

struct leased {
    struct publisher *publisher;
    struct error *(*attempt)(void *context, unsigned number);
    void *context;
};

static struct error *attempt_under_lease(void *context, unsigned number)
{
    const struct leased *leased = context;
    TRY(fencing_renew(leased->publisher));
    const struct lease *before = lease_bind(&leased->publisher->lease);
    struct error *error = leased->attempt(leased->context, number);
    lease_bind(before);
    return error;
}

struct error *with_leased_retries(struct publisher *publisher,
                                  struct error *(*attempt)(void *context, unsigned number),
                                  void *context)
{
    return with_retries(publisher, attempt_under_lease,
                        &(struct leased){publisher, attempt, context});
}

struct error *fencing_displace(struct publisher *publisher, const struct record_head *head,
                               const char *holder)
{
    publisher->awaited_commit = 0;
    TRY(records_write_successor(publisher->store, head->number, publisher->writer));
    return trash_inherit(publisher, holder);
}

/* A writer that is alive may finish its commit meanwhile, which ends the wait too. */
struct error *fencing_await_lease(struct publisher *publisher)
{
    g_autoptr(record_t) record = NULL;
    TRY(load_unfinished(publisher, &record, NULL));
    if (!record)
        return NULL;
    int64_t end = clock_boot() + record->head.lease + record->head.lease / 8;
    log_say(LOG_NOTICE, "waiting up to %" PRId64 " s for %s to stop working on commit %" PRId64,
            (end - clock_boot()) / SECOND + 1, record->head.holder, record->head.number);
    while (record->head.state != RECORD_DONE && clock_boot() < end) {
        if (publisher->store->cancelled)
            return error_new(ERROR_INTERRUPTED, "the takeover was cancelled");
        g_usleep(CLAMP(end - clock_boot(), 0, POLL_INTERVAL) / 1000);
        TRY(adopt_note(publisher, record, NOTE_DONE));
    }
    publisher->awaited_commit = record->head.number;
    publisher->lease.renewed = 0;
    return NULL;
}
