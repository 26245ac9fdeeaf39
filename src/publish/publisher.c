#include "publish/publisher.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "publish/follower.h"
#include "publish/writer.h"
#include "remote/commit_state.h"
#include "remote/retry.h"

/* A state that knows its volume waits so long for a server that says nothing. */
#define SILENCE_AT_START (4 * SECOND)

struct publisher {
    struct journal *journal;
    struct publish_options options;
    struct writer_parts parts;
    struct step_counts counts;
    struct writer *writer; /* it never starts in a follower */
    pthread_t thread;
    bool has_thread;
};

static struct error *recover(struct publisher *self)
{
    struct record_head head;
    g_autoptr(record_t) unfinished = NULL;
    TRY(commit_read_head(self->journal, 0, &head));
    self->options.create &= !head.number;
    TRY(commit_load_unfinished(self->journal, &unfinished, NULL));
    return unfinished ? commit_mark_pending_busy(self->journal, unfinished) : NULL;
}

struct error *publisher_new(struct remote *remote, struct tree *tree, struct content *content,
                            struct listings *listings, const struct publish_options *options,
                            struct publisher **result)
{
    struct publisher *self = *result =
        NEW(struct publisher, remote_journal(remote), .options = *options);
    self->parts = (struct writer_parts){.remote = remote,
                                        .content = content,
                                        .tree = tree,
                                        .listings = listings,
                                        .options = &self->options,
                                        .counts = &self->counts,
                                        .machine = writer_machine_new(),
                                        .requests = requests_new(remote, options->follow),
                                        .expiry = expiry_new(remote, options->keep),
                                        .checkpointer = checkpointer_new(remote, content)};
    struct error *error =
        error_first(uploader_new(remote, content, &self->options, &self->parts.uploader),
                    sweeper_new(remote, &self->parts.sweeper));
    error = error ?: recover(self);
    self->writer = writer_new(&self->parts);
    return error;
}

void publisher_free(struct publisher *self)
{
    if (!self)
        return;
    g_assert(!self->has_thread);
    writer_free(self->writer);
    checkpointer_free(self->parts.checkpointer);
    sweeper_free(self->parts.sweeper);
    g_free(self->parts.expiry);
    uploader_free(self->parts.uploader);
    requests_free(self->parts.requests);
    g_free(self->parts.machine);
    g_free(self);
}

static struct error *first_contact(void *context, G_GNUC_UNUSED unsigned number)
{
    struct publisher *self = context;
    return self->options.follow ? follower_start(self->parts.remote, self->parts.requests)
                                : writer_start(self->writer);
}

/* With the journal's lock. Whether a mount is of use although the first contact has failed. */
static bool can_do_without(struct journal *journal, const struct error *error, bool known,
                           bool fenced)
{
    struct record_head head;
    record_head_get(journal, 0, &head);
    if (fenced) /* to hand out what it has not published */
        return backlog_has_own_changes(journal, head.last_event) ||
               (head.state == RECORD_PREPARED && dirty_any(journal));
    return error_is(error, ERROR_RETRYABLE) ? known
                                            : error_is(error, ERROR_STORE_FULL) && head.number > 1;
}

static void *run(void *argument)
{
    struct publisher *self = argument;
    if (self->options.follow)
        follower_run(self->parts.remote, self->parts.content, self->parts.tree,
                     self->parts.requests, self->options.refresh);
    else
        writer_run(self->writer);
    requests_end(self->parts.requests);
    return NULL;
}

struct error *publisher_start(struct publisher *self)
{
    struct remote *remote = self->parts.remote;
    struct journal *journal = self->journal;
    journal_enter(journal);
    bool known = setting_number(journal, "mounted"), fenced;
    TRY(journal_leave(journal, NULL));
    AUTO_ERROR *error =
        known ? remote_await_answer(remote, SILENCE_AT_START) ?: first_contact(self, 0)
              : retry(remote, first_contact, self);
    error_free(requests_problem(self->parts.requests, &(int64_t){0}, &fenced));
    journal_enter(journal);
    if (error && !can_do_without(journal, error, known, fenced))
        return journal_leave(journal, g_steal_pointer(&error));
    setting_set_number(journal, "mounted", clock_wall());
    if (!self->options.follow)
        dirty_on_first(journal, remote_wakeup(remote));
    TRY(journal_leave(journal, NULL));
    requests_answer(self->parts.requests, 0, error, false);
    self->thread = thread_start(run, self);
    self->has_thread = true;
    return NULL;
}

void publisher_stop(struct publisher *self, int64_t deadline)
{
    requests_stop(self->parts.requests, self->has_thread && !self->options.follow ? deadline : 0);
    remote_store(self->parts.remote)->cancelled = true;
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    self->has_thread = false;
    requests_end(self->parts.requests);
    checkpointer_stop(self->parts.checkpointer);
}

int64_t publisher_request(struct publisher *self)
{
    return requests_add(self->parts.requests);
}

struct error *publisher_await(struct publisher *self, int64_t request, int64_t deadline)
{
    return requests_await(self->parts.requests, request, deadline);
}

struct publish_status publisher_status(struct publisher *self)
{
    struct publish_status status = {.committing =
                                        writer_state(self->parts.machine) == WRITER_PUBLISHING,
                                    .bytes_sent = uploader_bytes_sent(self->parts.uploader),
                                    .steps_done = self->counts.done,
                                    .steps_total = self->counts.total};
    AUTO_ERROR *problem =
        requests_problem(self->parts.requests, &status.problem_since, &status.fenced);
    status.refused = problem && !error_is(problem, ERROR_RETRYABLE);
    status.problem = problem ? g_strdup(problem->message) : NULL;
    return status;
}

struct error *publisher_find_borrowed(struct publisher *self, int64_t ino,
                                      struct borrowed *borrowed)
{
    *borrowed = (struct borrowed){.ino = ino};
    return requests_demand(self->parts.requests).has_problem
               ? NULL
               : borrowed_find(self->journal, self->parts.content, self->options.record_links, ino,
                               borrowed);
}

struct error *publisher_repair(struct publisher *self, const char *path,
                               enum repair_source furthest, int64_t *ino)
{
    g_assert(!self->options.follow);
    return repair_file(self->journal, self->parts.content, self->parts.machine, path, furthest,
                       ino);
}

struct error *publisher_find_garbage(struct publisher *self, bool any_writer, GPtrArray **garbage)
{
    *garbage = g_ptr_array_new_with_free_func(g_free);
    TRY(sweeper_list(self->parts.sweeper, any_writer, *garbage));
    journal_enter(self->journal);
    g_autoptr(GPtrArray) spent = expiry_spent_by(self->parts.expiry, clock_wall());
    FOR_EACH(struct place, place, spent)
        g_ptr_array_add(*garbage, g_strdup(place->path));
    return journal_leave(self->journal, NULL);
}

void publisher_plan_sweep(struct publisher *self, bool any_writer)
{
    expiry_vouch_for_clock(self->parts.expiry);
    sweeper_request(self->parts.sweeper, any_writer);
}

struct error *publisher_check_swept(struct publisher *self)
{
    return sweeper_check(self->parts.sweeper);
}

struct error *publisher_write_checkpoint(struct publisher *self, struct journal *source,
                                         int64_t base)
{
    return checkpointer_write(self->parts.checkpointer, source, base);
}
