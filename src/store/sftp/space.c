/* The server's disk, through statvfs. */
#include "base/clock.h"
#include "base/pool.h"
#include "base/scope.h"
#include "store/sftp/operations.h"

#define FRESH_FOR (2 * SECOND)
#define LONGEST_WAIT SECOND
#define AS_GOOD_AS_FULL (64 * KIB)

struct sftp_space_cache {
    pthread_mutex_t lock;
    pthread_cond_t measured;
    bool is_measuring;
    int64_t asked_at;
    struct sftp_space space;
};

struct sftp_space_cache *sftp_space_cache_new(void)
{
    return NEW(struct sftp_space_cache, .lock = PTHREAD_MUTEX_INITIALIZER,
               .measured = PTHREAD_COND_INITIALIZER, .asked_at = -FRESH_FOR);
}

static struct error *ask_for_space(struct sftp_call *call, struct sftp_space *space)
{
    if (!call->features->statvfs)
        return error_plain(ERROR_UNSUPPORTED);
    g_autofree char *root = sftp_path(&call->sftp->address, "");
    sftp_ask(call, SFTP_EXTENDED, "ss", SFTP_STATVFS, root);
    TRY(sftp_await(call, SFTP_EXTENDED_REPLY));
    return sftp_parse_space(&call->reply, space);
}

static void measure(void *store)
{
    struct sftp_space_cache *cache = sftp_of(store)->space_cache;
    struct sftp_space space = {0};
    AUTO_SFTP_CALL call;
    AUTO_ERROR *error = sftp_call_begin(&call, store, STORE_OTHER_REQUEST, NULL, "", SFTP_ANYTHING)
                            ?: ask_for_space(&call, &space);
    LOCKED(&cache->lock);
    if (!error)
        cache->space = space;
    cache->is_measuring = false;
    pthread_cond_broadcast(&cache->measured);
}

/* df must not hang on a server that is away, so after a moment the last answer has to do. */
struct error *sftp_space(struct store *store, int64_t *total, int64_t *available)
{
    struct sftp_space_cache *cache = sftp_of(store)->space_cache;
    LOCKED(&cache->lock);
    if (!cache->is_measuring && clock_steady() >= cache->asked_at + FRESH_FOR) {
        cache->is_measuring = true;
        cache->asked_at = clock_steady();
        pool_submit(store->helpers, measure, store, true);
    }
    while (cache->is_measuring &&
           clock_wait(&cache->measured, &cache->lock, cache->asked_at + LONGEST_WAIT))
        continue;
    if (!cache->space.total)
        return error_new(ERROR_UNSUPPORTED, "the server has not told the size of its disk");
    *total = cache->space.total;
    *available = cache->space.available;
    return NULL;
}

struct error *sftp_explain_by_disk(struct sftp_call *call, struct error *error)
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
