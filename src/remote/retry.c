#include "remote/retry.h"

#include "base/log.h"
#include "journal/record.h"

#define RETRIES 4

void retry_note_failure(struct remote *remote, const struct error *error)
{
    struct journal *journal = remote->journal;
    if (!error || remote->store->cancelled)
        return;
    journal_enter(journal);
    attempt_add(journal, error->message);
    log_error(LOG_WARNING, journal_leave(journal, NULL));
}

static bool pause_after_failure(struct retry *retry)
{
    if (!error_is(retry->error, ERROR_RETRYABLE) || retry->attempts > RETRIES ||
        retry->remote->store->cancelled || error_is(retry->error, ERROR_TIMED_OUT) ||
        error_is(retry->error, ERROR_LOGIN_REFUSED))
        return false;
    if (retry->kind != RETRY_PLAIN)
        retry_note_failure(retry->remote, retry->error);
    log_error(LOG_INFO, g_steal_pointer(&retry->error));
    clock_sleep(clock_backoff(retry->attempts - 1));
    return true;
}

bool retry_next(struct retry *retry)
{
    const struct lease *lease = NULL;
    bool leased = retry->kind == RETRY_UNDER_LEASE;
    if (leased && retry->attempts > 0)
        lease_bind(retry->outer);
    do {
        if (retry->attempts > 0 && !pause_after_failure(retry))
            return false;
        retry->attempts++;
        retry->error = leased ? remote_renew_lease(retry->remote, &lease) : NULL;
    } while (retry->error);
    if (leased)
        retry->outer = lease_bind(lease);
    return true;
}
