#include "publish/follower.h"

#include "base/log.h"

/* While a commit is under way or the store is down. */
#define LONGEST_PAUSE (5 * SECOND)

static struct error *follow(struct remote *remote, struct requests *requests, bool thorough)
{
    bool diverged = false;
    struct error *error = remote_catch_up(remote, thorough, &diverged);
    if (diverged)
        requests_fence(requests, error);
    return error;
}

struct error *follower_start(struct remote *remote, struct requests *requests)
{
    struct store *store = remote_store(remote);
    return store->ops->connect(store) ?: follow(remote, requests, true);
}

void follower_run(struct remote *remote, struct content *content, struct tree *tree,
                  struct requests *requests, int64_t refresh)
{
    struct journal *journal = remote_journal(remote);
    int64_t looked = clock_steady();
    for (struct demand demand; !(demand = requests_demand(requests)).stopping;) {
        g_autoptr(GPtrArray) expected = remote_expected_steps(remote);
        int64_t pause = MIN(refresh / 2, expected || demand.has_problem ? LONGEST_PAUSE : NEVER);
        if (!demand.unanswered && clock_steady() < looked + pause) {
            /* Another thread may have applied a record. */
            if (wakeup_wait(remote_wakeup(remote), looked + pause))
                log_error(LOG_WARNING, tree_catch_kernel_up(tree));
            continue;
        }
        looked = clock_steady();
        AUTO_ERROR *error = follow(remote, requests, false);
        journal_enter(journal);
        tree_sweep(tree);
        log_error(LOG_WARNING, journal_leave(journal, NULL));
        requests_answer(requests, demand.latest, error, true);
        log_error(LOG_WARNING, tree_catch_kernel_up(tree));
        log_error(LOG_WARNING, content_sweep(content));
    }
}
