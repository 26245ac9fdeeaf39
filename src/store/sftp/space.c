/* The server's disk, through statvfs. */
#include <errno.h>

#include "base/clock.h"
#include "base/pool.h"
#include "base/scope.h"
#include "store/sftp/operations.h"

#define FRESH_FOR (2 * SECOND)
#define LONGEST_WAIT SECOND
#define AS_GOOD_AS_FULL (64 * KIB)

struct sftp_gauge {
    pthread_mutex_t lock;
    pthread_cond_t measured;
    bool is_measuring;
    int64_t asked_at;
    struct sftp_space space;
};

struct sftp_gauge *sftp_gauge_new(void)
{
    struct sftp_gauge *gauge = g_new(struct sftp_gauge, 1);
    *gauge = (struct sftp_gauge){.lock = PTHREAD_MUTEX_INITIALIZER,
                                 .measured = PTHREAD_COND_INITIALIZER,
                                 .asked_at = -FRESH_FOR};
    return gauge;
}

static struct error *ask_for_space(struct sftp_call *call, struct sftp_space *space)
{
    if (!call->features->statvfs)
        return error_plain(ERROR_UNSUPPORTED);
    call->sftp->store.requests[STORE_OTHER_REQUEST]++;
    sftp_ask(call, SFTP_EXTENDED, "ss", SFTP_STATVFS, call->sftp->address.path);
    TRY(sftp_await(call, SFTP_EXTENDED_REPLY));
    return sftp_parse_space(&call->reply, space);
}

static void measure(void *store)
{
    struct sftp_gauge *gauge = sftp_of(store)->gauge;
    struct sftp_space space = {0};
    AUTO_SFTP_CALL call;
    AUTO_ERROR *error = sftp_call_begin(&call, store, "") ?: ask_for_space(&call, &space);
    LOCKED(&gauge->lock);
    if (!error)
        gauge->space = space;
    gauge->is_measuring = false;
    pthread_cond_broadcast(&gauge->measured);
}

/* df must not hang on a server that is away, so after a moment the last answer has to do. */
struct error *sftp_space(struct store *store, int64_t *total, int64_t *available)
{
    struct sftp_gauge *gauge = sftp_of(store)->gauge;
    LOCKED(&gauge->lock);
    if (!gauge->is_measuring && clock_steady() >= gauge->asked_at + FRESH_FOR) {
        gauge->is_measuring = true;
        gauge->asked_at = clock_steady();
        pool_submit(sftp_of(store)->helpers, measure, store, true);
    }
    while (gauge->is_measuring &&
           clock_wait(&gauge->measured, &gauge->lock, gauge->asked_at + LONGEST_WAIT))
        continue;
    if (!gauge->space.total)
        return error_new(ERROR_UNSUPPORTED, "the server has not told the size of its disk");
    *total = gauge->space.total;
    *available = gauge->space.available;
    return NULL;
}

struct error *sftp_blame_disk(struct sftp_call *call, struct error *error)
{
    if (!error_is(error, ERROR_UNEXPLAINED))
        return error;
    struct sftp_space space = {0};
    AUTO_ERROR *unknown = ask_for_space(call, &space);
    bool full = space.has_no_inodes || (space.total && space.available < AS_GOOD_AS_FULL);
    if (unknown || (!full && !space.is_read_only))
        return error;
    return error_reword(
        error_recode(error, space.is_read_only ? ERROR_READ_ONLY : ERROR_STORE_FULL),
        "%s (the server's disk is %s)", error->message, space.is_read_only ? "read-only" : "full");
}
