#include "publish/publisher.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/marker_globs.h"
#include "journal/queue.h"
#include "publish/attic.h"
#include "publish/expiry.h"
#include "publish/rest.h"
#include "publish/source.h"
#include "publish/writer.h"
#include "remote/commit_state.h"
#include "remote/retry.h"
#include "store/logins.h"

/* A state that knows its volume waits so long for a server that says nothing. */
#define SILENCE_AT_START (4 * SECOND)
/* A follower looks this often at least, while a commit is under way or the store is down. */
#define LONGEST_PAUSE (5 * SECOND)

struct publisher {
    struct publish_parts parts;
    struct publish_options options;
    struct progress progress;
    struct semaphore preloads;
    struct requests *requests;
    struct sweeper *sweeper;
    struct checkpointer *checkpointer;
    struct writer *writer; /* it never starts in a follower */
    pthread_t thread;
    bool has_thread;
};

struct error *publisher_new(struct remote *remote, struct tree *tree, struct content *content,
                            struct listings *listings, const struct publish_options *options,
                            struct publisher **result)
{
    g_autoptr(record_t) unfinished = NULL;
    struct publisher *self = *result = NEW(struct publisher, .options = *options,
                                           .preloads = SEMAPHORE_INITIALIZER(PRELOADS_AT_ONCE),
                                           .requests = requests_new(remote, options->follow));
    self->parts = (struct publish_parts){remote,
                                         remote->store,
                                         remote->journal,
                                         .tree = tree,
                                         .content = content,
                                         .listings = listings,
                                         .options = &self->options,
                                         .progress = &self->progress,
                                         .rest = rest_new(),
                                         .preloads = &self->preloads};
    struct error *error = sweeper_new(&self->parts, &self->sweeper);
    self->checkpointer = checkpointer_new(&self->parts);
    self->writer = writer_new(&self->parts, self->requests, self->sweeper, self->checkpointer);
    TRY(error ?: journal_open_side(remote->journal, &self->parts.side));
    TRY(commit_load_unfinished(remote->journal, &unfinished, NULL));
    return unfinished ? commit_mark_pending_busy(remote->journal, unfinished) : NULL;
}

void publisher_free(struct publisher *self)
{
    if (!self)
        return;
    g_assert(!self->has_thread);
    writer_free(self->writer);
    g_free(self->checkpointer);
    sweeper_free(self->sweeper);
    requests_free(self->requests);
    rest_free(self->parts.rest);
    journal_close(self->parts.side);
    g_free(self);
}

/* With the journal's lock. Whether a mount is of use although the first contact has failed. */
static bool can_do_without(struct journal *journal, const struct error *error, bool known)
{
    struct record_head head;
    record_head_get(journal, 0, &head);
    if (error_is(error, ERROR_CLAIM_REFUSED)) /* to hand out what it has not published */
        return backlog_has_own_changes(journal, head.last_event) ||
               (head.state == RECORD_PREPARED && dirty_any(journal));
    bool has_volume = head.number > (head.state == RECORD_PREPARED);
    return error_is(error, ERROR_RETRYABLE) ? known && !error_is(error, ERROR_LOGIN_REFUSED)
                                            : error_is(error, ERROR_STORE_FULL) && has_volume;
}

/* A follower's thread applies the writer's commits, and never writes to the store. */
static void follow(const struct publish_parts *parts, struct requests *requests)
{
    int64_t looked = clock_steady();
    for (struct demand demand; !(demand = requests_demand(requests)).stopping;) {
        g_autoptr(GPtrArray) expected = remote_expected_steps(parts->remote);
        int64_t pause = MIN(parts->options->refresh / 2,
                            expected || demand.has_problem ? LONGEST_PAUSE : NEVER);
        if (!demand.unanswered && clock_steady() < looked + pause) {
            /* Another thread may have applied a record. */
            if (wakeup_wait(remote_wakeup(parts->remote), looked + pause))
                log_error(LOG_WARNING, tree_catch_kernel_up(parts->tree));
            continue;
        }
        looked = clock_steady();
        AUTO_ERROR *error = remote_catch_up(parts->remote, false);
        journal_enter(parts->journal);
        tree_sweep(parts->tree);
        log_error(LOG_WARNING, journal_leave(parts->journal, NULL));
        requests_answer(requests, demand.latest, error, true);
        log_error(LOG_WARNING, tree_catch_kernel_up(parts->tree));
        log_error(LOG_WARNING, content_sweep(parts->content));
    }
}

static void *run(void *argument)
{
    struct publisher *self = argument;
    if (self->options.follow)
        follow(&self->parts, self->requests);
    else
        writer_run(self->writer);
    requests_move(self->requests, WRITER_STOPPED);
    return NULL;
}

static struct error *first_contact(struct publisher *self)
{
    struct store *store = self->parts.store;
    if (!self->options.follow)
        return writer_start(self->writer);
    return store->ops->connect(store) ?: remote_catch_up(self->parts.remote, true);
}

struct error *publisher_start(struct publisher *self)
{
    struct remote *remote = self->parts.remote;
    struct journal *journal = self->parts.journal;
    journal_enter(journal);
    bool known = setting_number(journal, "mounted");
    TRY(journal_leave(journal, NULL));
    struct retry retry = {remote, .kind = RETRY_PLAIN};
    while (!known && retry_next(&retry))
        retry.error = first_contact(self);
    AUTO_ERROR *error =
        known ? remote_await_answer(remote, SILENCE_AT_START) ?: first_contact(self) : retry.error;
    journal_enter(journal);
    if (error && !can_do_without(journal, error, known))
        return journal_leave(journal, g_steal_pointer(&error));
    setting_set_number(journal, "mounted", clock_wall());
    if (!self->options.follow) {
        dirty_on_first(journal, remote_wakeup(remote));
        queue_set_bound(journal, self->options.commit_size);
        marker_globs_update(journal, self->options.markers);
    }
    TRY(journal_leave(journal, NULL));
    requests_answer(self->requests, 0, error, false);
    self->thread = thread_start(run, self);
    self->has_thread = true;
    return NULL;
}

void publisher_stop(struct publisher *self, int64_t deadline)
{
    requests_stop(self->requests, self->has_thread && !self->options.follow ? deadline : 0);
    self->parts.store->cancelled = true;
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    self->has_thread = false;
    requests_move(self->requests, WRITER_STOPPED);
    checkpointer_stop(self->checkpointer);
}

int64_t publisher_request(struct publisher *self)
{
    return requests_add(self->requests);
}

struct error *publisher_await(struct publisher *self, int64_t request, int64_t deadline)
{
    return requests_await(self->requests, request, deadline);
}

struct publish_status publisher_status(struct publisher *self)
{
    struct publish_status status = {.committing =
                                        requests_demand(self->requests).state == WRITER_PUBLISHING,
                                    .bytes_sent = self->progress.bytes_sent,
                                    .steps_done = self->progress.steps_done,
                                    .steps_total = self->progress.steps_total};
    AUTO_ERROR *problem = requests_problem(self->requests, &status.problem_since);
    status.fenced = error_is(problem, ERROR_CLAIM_REFUSED);
    int64_t since = 0; /* a reader may have met a refused login first */
    if (!problem || error_is(problem, ERROR_RETRYABLE))
        problem = error_first(logins_problem(self->parts.store->logins, &since), problem);
    status.problem_since =
        since && !requests_demand(self->requests).has_problem ? since : status.problem_since;
    status.refused =
        problem && (!error_is(problem, ERROR_RETRYABLE) || error_is(problem, ERROR_LOGIN_REFUSED));
    status.problem = problem ? g_strdup(problem->message) : NULL;
    return status;
}

struct error *publisher_problem(struct publisher *self)
{
    return requests_problem(self->requests, &(int64_t){0});
}

struct error *publisher_find_borrowed(struct publisher *self, int64_t ino,
                                      struct borrowed *borrowed)
{
    *borrowed = (struct borrowed){.ino = ino};
    return requests_demand(self->requests).has_problem ? NULL
                                                       : borrowed_find(&self->parts, ino, borrowed);
}

struct error *publisher_repair(struct publisher *self, const char *path,
                               enum repair_source furthest, int64_t *ino)
{
    g_assert(!self->options.follow);
    return repair_file(&self->parts, self->requests, path, furthest, ino);
}

struct error *publisher_find_garbage(struct publisher *self, bool any_writer, GPtrArray **garbage)
{
    *garbage = g_ptr_array_new_with_free_func(g_free);
    TRY(sweeper_list(self->sweeper, any_writer, *garbage));
    journal_enter(self->parts.journal);
    g_autoptr(GPtrArray) spent = attic_spent_places(&self->parts, clock_wall());
    FOR_EACH(struct place, place, spent)
        g_ptr_array_add(*garbage, g_strdup(place->path));
    return journal_leave(self->parts.journal, NULL);
}

struct error *publisher_expire(struct publisher *self, int64_t within, bool dry_run,
                               GPtrArray *paths)
{
    return expire_early(&self->parts, within, dry_run, paths);
}

void publisher_plan_sweep(struct publisher *self, bool any_writer)
{
    sweeper_vouch_for_clock(self->sweeper);
    sweeper_request(self->sweeper, any_writer);
}

struct error *publisher_check_swept(struct publisher *self)
{
    return sweeper_check(self->sweeper);
}

struct error *publisher_write_checkpoint(struct publisher *self, struct journal *source,
                                         int64_t base)
{
    return checkpointer_write(self->checkpointer, source, base);
}
