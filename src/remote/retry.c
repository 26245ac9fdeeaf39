#include "remote/retry.h"

#include "base/log.h"
#include "journal/record.h"

#define RETRIES 4

void retry_note_failure(struct remote *remote, const struct error *error)
{
    struct journal *journal = remote_journal(remote);
    if (!error || remote_store(remote)->cancelled)
        return;
    journal_enter(journal);
    attempt_add(journal, error->message);
    log_error(LOG_WARNING, journal_leave(journal, NULL));
}

static struct error *run(struct remote *remote, attempt_fn *attempt, void *context, bool noted)
{
    for (unsigned number = 0;; number++) {
        struct error *error = attempt(context, number);
        if (!error_is(error, ERROR_RETRYABLE) || number == RETRIES ||
            remote_store(remote)->cancelled || error_is(error, ERROR_TIMED_OUT))
            return error;
        if (noted)
            retry_note_failure(remote, error);
        log_error(LOG_INFO, error);
        clock_sleep(clock_backoff(number));
    }
}

struct error *retry(struct remote *remote, attempt_fn *attempt, void *context)
{
    return run(remote, attempt, context, false);
}

struct error *retry_for_commit(struct remote *remote, attempt_fn *attempt, void *context)
{
    return run(remote, attempt, context, true);
}

struct leased {
    struct remote *remote;
    attempt_fn *attempt;
    void *context;
};

static struct error *attempt_under_lease(void *context, unsigned number)
{
    const struct leased *leased = context;
    const struct lease *lease;
    TRY(remote_renew_lease(leased->remote, &lease));
    const struct lease *before = lease_bind(lease);
    struct error *error = leased->attempt(leased->context, number);
    lease_bind(before);
    return error;
}

struct error *retry_under_lease(struct remote *remote, attempt_fn *attempt, void *context)
{
    return retry_for_commit(remote, attempt_under_lease,
                            &(struct leased){remote, attempt, context});
}
