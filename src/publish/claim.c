/* Who may write. The claim is a flag in the newest record, so the log's numbers are the fence. */
#include "publish/internal.h"

void fence(struct publisher *publisher, const struct error *cause)
{
    content_allow_spill(publisher->content, false);
    journal_enter(publisher->journal);
    if (!publisher->fence) {
        publisher->fence = error_copy(cause);
        publisher->host.freeze(publisher->host.context);
    }
    pthread_cond_broadcast(&publisher->answered);
    error_free(journal_leave(publisher->journal, NULL));
}

static bool is_ours(const struct publisher *publisher, const struct record_head *head)
{
    return g_str_equal(head->writer, publisher->writer);
}

static struct error *check_holder(const struct publisher *publisher, const struct record_head *head)
{
    if (!head->claimed || is_ours(publisher, head) || publisher->options.takeover)
        return NULL;
    return error_new(ERROR_CONFLICT, EBUSY,
                     "%s is being written by %s. Unmount it there or mount with -o ro; if that "
                     "mount is gone for good, use -o takeover",
                     publisher->store->name, head->holder);
}

/* A full store must still mount, so that files can be deleted from it. */
static struct error *probe(struct publisher *publisher)
{
    struct store *store = publisher->store;
    if (publisher->probed)
        return NULL;
    AUTO_ERROR *error = store_probe(store);
    if (error)
        return error->errnum == ENOSPC ? NULL : g_steal_pointer(&error);
    publisher->probed = true;
    journal_enter(publisher->journal);
    if (store->capabilities & ~setting_number(publisher->journal, "capabilities") &
        STORE_FOLDS_CASE)
        entries_fold_all(publisher->journal);
    setting_set_number(publisher->journal, "capabilities", store->capabilities & STORE_PROBED);
    return journal_leave(publisher->journal, NULL);
}

static struct error *try_to_claim(struct publisher *publisher)
{
    struct record_head head;
    bool diverged = false;
    struct error *error = catch_up(publisher, true, &diverged);
    journal_enter(publisher->journal);
    record_head_get(publisher->journal, 0, &head);
    error = journal_leave(publisher->journal, error);
    bool refused = !error && (error = check_holder(publisher, &head));
    if (diverged || refused)
        fence(publisher, error);
    TRY(error);
    TRY(probe(publisher));
    TRY(commit_resume(publisher));
    return head.claimed && is_ours(publisher, &head) ? NULL : commit_claim(publisher, true);
}

struct error *become_ready(struct publisher *publisher)
{
    struct store *store = publisher->store;
    if (publisher->options.create && store_has(store, STORE_DIRECTORIES))
        error_free(store->ops->mkdir(store, ""));
    TRY(store->ops->connect(store));
    struct error *error = try_to_claim(publisher);
    /* Another writer took the number first: catch up with it, and see who holds the claim. */
    for (int round = 0; round < 20 && error && error->errnum == EBUSY && !publisher->fence;
         round++) {
        error_free(error);
        error = try_to_claim(publisher);
    }
    TRY(error);
    publisher->options.takeover = publisher->options.create = false;
    /* What the recovered commit has lost is settled before anybody looks at it. */
    if (publisher->replan && !publisher->swept)
        TRY(commit_backlog(publisher));
    if (!publisher->swept)
        TRY(sweep_stage(publisher));
    publisher->swept = true;
    publisher->ready = true;
    content_allow_spill(publisher->content, true);
    return NULL;
}

static struct error *confirm_no_successor(struct publisher *publisher)
{
    struct record_head before, after;
    bool exists = false;
    journal_enter(publisher->journal);
    record_head_get(publisher->journal, 0, &before);
    TRY(journal_leave(publisher->journal, NULL));
    TRY(ledger_has(publisher->store, before.number + 1, &exists));
    journal_enter(publisher->journal);
    record_head_get(publisher->journal, 0, &after);
    TRY(journal_leave(publisher->journal, NULL));
    if (!exists || after.number > before.number)
        return NULL;
    return error_new(ERROR_CONFLICT, EBUSY, "another writer has committed to the store");
}

static struct error *confirm_part(void *publisher, size_t index)
{
    return index ? confirm_no_successor(publisher) : confirm_volume(publisher);
}

struct error *publisher_confirm_volume(struct publisher *publisher, bool recent)
{
    if (publisher->options.follow)
        return follow_once(publisher, false);
    int64_t began = clock_wall();
    if (recent && ABS(began - publisher->confirmed) < 3 * SECOND)
        return NULL;
    struct error *error = pool_for(publisher->workers, 2, confirm_part, publisher);
    if (!error)
        publisher->confirmed = began;
    if (error_is(error, ERROR_CONFLICT)) {
        content_allow_spill(publisher->content, false);
        journal_enter(publisher->journal);
        publisher->ready = false;
        publisher->confirmed = 0;
        pthread_cond_broadcast(&publisher->wake);
        error_free(journal_leave(publisher->journal, NULL));
    }
    return error;
}
