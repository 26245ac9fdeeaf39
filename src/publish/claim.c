/* Who may write. The claim is a flag in the newest record: see also fencing.h. */
#include "publish/fencing.h"
#include "publish/inherited.h"
#include "publish/internal.h"
#include "publish/modes.h"
#include "remote/sidecars.h"
#include "store/clock.h"
#include "tree/spelling.h"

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

static struct error *check_holder(const struct publisher *publisher, const struct record_head *head,
                                  const char *successor)
{
    if (!head->claimed || g_str_equal(successor ?: head->writer, publisher->writer) ||
        publisher->options.takeover)
        return NULL;
    return error_new(ERROR_OTHER_WRITER,
                     "%s is being written by %s%s. Unmount it there or mount with -o ro; if that "
                     "mount is gone for good, use -o takeover",
                     publisher->store->name, successor ? "a mount that has taken over from " : "",
                     head->holder);
}

/* A full store must still mount, so that files can be deleted from it. */
struct error *probe_once(struct publisher *publisher)
{
    struct store *store = publisher->store;
    if (publisher->probed)
        return store_clock_refresh(store);
    AUTO_ERROR *error = store_probe(store);
    if (error)
        return error_is(error, ERROR_STORE_FULL) ? NULL : g_steal_pointer(&error);
    publisher->probed = true;
    journal_enter(publisher->journal);
    spelling_learn(publisher->journal, store);
    return journal_leave(publisher->journal, NULL);
}

/* Gives the newest record, and the writer that has taken over from its author, if any has. */
static struct error *find_holder(struct publisher *publisher, struct record_head *head,
                                 char **successor)
{
    bool diverged = false;
    struct error *error = catch_up(publisher, true, &diverged);
    journal_enter(publisher->journal);
    record_head_get(publisher->journal, 0, head);
    error = journal_leave(publisher->journal, error);
    if (!error && head->state != RECORD_PREPARED)
        error = records_read_successor(publisher->store, head->number, successor);
    bool refused = !error && (error = check_holder(publisher, head, *successor));
    if (diverged || refused)
        fence(publisher, error);
    return error;
}

/* A writer whose commit is done has no step left to send, and the next number fences it. */
static struct error *displace_holder(struct publisher *publisher, const struct record_head *head,
                                     const char *successor)
{
    const char *holder = successor ?: head->writer;
    bool foreign = head->number && !g_str_equal(holder, publisher->writer);
    bool unfinished = head->state != RECORD_DONE;
    if (foreign && head->claimed)
        publisher->prune_after = clock_boot() + publisher->options.lease;
    if (foreign && (unfinished || successor))
        TRY(fencing_displace(publisher, head, holder));
    else if (foreign)
        TRY(trash_close(publisher->store, holder));
    if (!unfinished || !(foreign || successor) || publisher->awaited_commit == head->number)
        return NULL;
    TRY(fencing_await_lease(publisher));
    return error_new(ERROR_OTHER_WRITER, "%s goes on writing to the store", head->holder);
}

static struct error *try_to_claim(struct publisher *publisher)
{
    struct record_head head;
    g_autofree char *successor = NULL;
    TRY(find_holder(publisher, &head, &successor));
    bool ours = head.claimed && g_str_equal(head.writer, publisher->writer);
    if (!ours)
        TRY(sidecars_refuse_lost_end(publisher->store, head.number));
    TRY(probe_once(publisher));
    TRY(mode_pass_begin(publisher));
    TRY(displace_holder(publisher, &head, successor));
    TRY(trash_open(publisher));
    records_flush_later(publisher->store, &head);
    TRY(commit_resume(publisher));
    TRY(inherited_mark_stamps(publisher));
    if (ours)
        return NULL;
    /* The claim's lease must be long enough for this store, so a renewal is timed first. */
    TRY(publisher_confirm_volume(publisher, true));
    return commit_claim(publisher, true);
}

struct error *become_ready(struct publisher *publisher)
{
    struct store *store = publisher->store;
    if (publisher->options.create && store_has(store, STORE_DIRECTORIES))
        error_free(store->ops->mkdir(store, ""));
    TRY(store->ops->connect(store));
    struct error *error = try_to_claim(publisher);
    /* Another writer was at work: catch up with it, and see who holds the claim. */
    for (int round = 0; round < 20 && error_is(error, ERROR_OTHER_WRITER) && !publisher->fence;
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
