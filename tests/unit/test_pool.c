/* What stagefs adds to GLib's thread pool. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>

#include <cmocka.h>

#include "base/pool.h"
#include "base/scope.h"

static void note_mask(void *mask)
{
    pthread_sigmask(SIG_SETMASK, NULL, mask);
}

static void only_workers_block_signals(G_GNUC_UNUSED void **state)
{
    sigset_t theirs, ours;
    struct pool *pool = pool_new(2);
    pool_submit(pool, note_mask, &theirs, false);
    pool_free(pool);
    note_mask(&ours);
    assert_true(sigismember(&theirs, SIGTERM));
    assert_false(sigismember(&ours, SIGTERM));
}

struct chain {
    struct pool *pool;
    int left;
};

static void submit_next(void *argument)
{
    struct chain *chain = argument;
    if (--chain->left)
        pool_submit(chain->pool, submit_next, chain, false);
}

static void freeing_waits_for_what_jobs_submit(G_GNUC_UNUSED void **state)
{
    struct chain chain = {pool_new(4), 1000};
    pool_submit(chain.pool, submit_next, &chain, false);
    pool_free(chain.pool);
    assert_int_equal(chain.left, 0);
}

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static char order[8];

static void note_turn(void *letter)
{
    LOCKED(&gate);
    g_strlcat(order, letter, sizeof order);
}

static void urgent_jobs_overtake(G_GNUC_UNUSED void **state)
{
    struct pool *pool = pool_new(1);
    pthread_mutex_lock(&gate);
    pool_submit(pool, note_turn, "", false);
    pool_submit(pool, note_turn, "b", false);
    pool_submit(pool, note_turn, "c", false);
    pool_submit(pool, note_turn, "a", true);
    pthread_mutex_unlock(&gate);
    pool_free(pool);
    assert_string_equal(order, "abc");
}

static atomic_int calls;

static struct error *count(G_GNUC_UNUSED void *context, G_GNUC_UNUSED size_t index)
{
    calls++;
    return NULL;
}

static struct error *count_twenty(void *pool, G_GNUC_UNUSED size_t index)
{
    return pool_for(pool, 20, count, NULL);
}

static void loops_nest_on_one_pool(G_GNUC_UNUSED void **state)
{
    struct pool *pool = pool_new(3);
    assert_null(pool_for(pool, 50, count_twenty, pool));
    assert_int_equal(calls, 1000);
    pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_workers_block_signals),
        cmocka_unit_test(freeing_waits_for_what_jobs_submit),
        cmocka_unit_test(urgent_jobs_overtake),
        cmocka_unit_test(loops_nest_on_one_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
