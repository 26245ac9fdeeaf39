/* The publisher's life, and how other threads talk to it. */
#include <inttypes.h>

#include "journal/scratch.h"
#include "publish/fencing.h"
#include "publish/internal.h"

#define RETRIES 4
#define SILENCE_AT_START (4 * SECOND)

void note_attempt(struct publisher *publisher, const struct error *error)
{
    journal_enter(publisher->journal);
    if (error && publisher->committing && !publisher->store->cancelled)
        attempt_add(publisher->journal, error->message);
    log_error(LOG_WARNING, journal_leave(publisher->journal, NULL));
}

struct error *with_retries(struct publisher *publisher,
                           struct error *(*attempt)(void *context, unsigned number), void *context)
{
    for (unsigned number = 0;; number++) {
        struct error *error = attempt(context, number);
        if (!error_is(error, ERROR_RETRYABLE) || number == RETRIES || publisher->store->cancelled ||
            error_is(error, ERROR_TIMED_OUT))
            return error;
        note_attempt(publisher, error);
        log_error(LOG_INFO, error);
        g_usleep(clock_backoff(number) / 1000);
    }
}

char *new_stage_name(struct publisher *publisher)
{
    return g_strdup_printf(STORE_STAGE "/%s-%" PRId64, publisher->writer,
                           journal_new_id(publisher->journal));
}

static void on_pressure(void *context)
{
    struct publisher *publisher = context;
    journal_enter(publisher->journal);
    publisher->pressed = true;
    pthread_cond_broadcast(&publisher->wake);
    error_free(journal_leave(publisher->journal, NULL));
}

static struct error *on_misplaced(void *publisher)
{
    return publisher_confirm_volume(publisher, false);
}

static void free_error(void *error)
{
    error_free(error);
}

static struct error *load_identity(struct publisher *publisher)
{
    struct journal *journal = publisher->journal;
    g_autoptr(record_t) unfinished = NULL;
    TRY(load_unfinished(publisher, &unfinished, NULL));
    journal_enter(journal);
    publisher->old_scratch = scratch_remembered(journal);
    publisher->writer = setting_text(journal, "writer");
    if (!publisher->writer)
        setting_set_text(journal, "writer", publisher->writer = random_name());
    g_strlcpy(publisher->store->owner, publisher->writer, sizeof publisher->store->owner);
    publisher->store->capabilities |= setting_number(journal, "capabilities") & STORE_PROBED;
    publisher->options.create &= !record_head_get(journal, 0, &(struct record_head){0});
    if (unfinished)
        mark_unfinished_busy(journal, unfinished);
    if (!publisher->options.follow)
        dirty_on_first(journal, &publisher->wake);
    return journal_leave(journal, NULL);
}

struct error *publisher_new(struct journal *journal, struct content *content, struct store *store,
                            const struct publish_options *options, struct publish_host host,
                            struct publisher **result)
{
    struct publisher *publisher = *result = g_new(struct publisher, 1);
    *publisher = (struct publisher){.journal = journal,
                                    .content = content,
                                    .store = store,
                                    .options = *options,
                                    .host = host,
                                    .workers = pool_new(store->connections),
                                    .refusals = g_hash_table_new_full(NULL, NULL, NULL, free_error),
                                    .lease = {0, options->lease, fencing_renew, publisher},
                                    .renewing = PTHREAD_MUTEX_INITIALIZER,
                                    .catching_up = PTHREAD_MUTEX_INITIALIZER,
                                    .wake = PTHREAD_COND_INITIALIZER,
                                    .answered = PTHREAD_COND_INITIALIZER};
    sem_init(&publisher->preloads, 0, 4);
    content_set_hooks(content, (struct content_hooks){on_pressure, on_misplaced, publisher});
    return load_identity(publisher);
}

static struct error *first_contact(void *context, G_GNUC_UNUSED unsigned number)
{
    struct publisher *publisher = context;
    if (!publisher->options.follow)
        return become_ready(publisher);
    TRY(publisher->store->ops->connect(publisher->store));
    return follow_once(publisher, true);
}

static void knock(void *argument)
{
    struct publisher *publisher = argument;
    error_free(publisher->store->ops->connect(publisher->store));
    journal_enter(publisher->journal);
    publisher->store_answered = true;
    pthread_cond_broadcast(&publisher->answered);
    error_free(journal_leave(publisher->journal, NULL));
}

/* A state that knows its volume does not wait long for a server that says nothing. */
static struct error *contact_unless_silent(struct publisher *publisher)
{
    int64_t deadline = clock_steady() + SILENCE_AT_START;
    pool_submit(publisher->workers, knock, publisher, true);
    journal_enter(publisher->journal);
    while (!publisher->store_answered &&
           journal_wait(publisher->journal, &publisher->answered, deadline)) {
    }
    TRY(journal_leave(publisher->journal, publisher->store_answered
                                              ? NULL
                                              : error_new(ERROR_TIMED_OUT, "%s does not answer",
                                                          publisher->store->name)));
    return first_contact(publisher, 0);
}

/* With the journal's lock. Whether a mount is of use although the first contact has failed. */
static bool can_do_without(struct publisher *publisher, const struct error *error, bool known)
{
    struct record_head head;
    record_head_get(publisher->journal, 0, &head);
    if (publisher->fence) /* to hand out what it has not published */
        return backlog_has_own_changes(publisher->journal, head.last_event) ||
               (head.state == RECORD_PREPARED && dirty_any(publisher->journal));
    return error_is(error, ERROR_RETRYABLE) ? known
                                            : error_is(error, ERROR_STORE_FULL) && head.number > 1;
}

struct error *publisher_start(struct publisher *publisher)
{
    struct journal *journal = publisher->journal;
    journal_enter(journal);
    bool known = setting_number(journal, "mounted");
    TRY(journal_leave(journal, NULL));
    struct error *error = known ? contact_unless_silent(publisher)
                                : with_retries(publisher, first_contact, publisher);
    journal_enter(journal);
    if (error && !can_do_without(publisher, error, known))
        return journal_leave(journal, error);
    note_problem(publisher, error);
    error_free(error);
    setting_set_number(journal, "mounted", clock_wall());
    publisher->started = publisher->running = true;
    publisher->thread =
        thread_start(publisher->options.follow ? follower_run : writer_run, publisher);
    return journal_leave(journal, NULL);
}

int64_t publisher_request(struct publisher *publisher)
{
    journal_enter(publisher->journal);
    int64_t request = ++publisher->requested;
    pthread_cond_broadcast(&publisher->wake);
    error_free(journal_leave(publisher->journal, NULL));
    return request;
}

static struct error *describe_parked(struct journal *journal)
{
    g_autoptr(GPtrArray) parked = parked_list(journal, 1);
    const struct parked *first = parked->len ? parked->pdata[0] : NULL;
    if (!first)
        return NULL;
    return error_new(first->errnum == ENOSPC ? ERROR_STORE_FULL : ERROR_PERMANENT,
                     "the store refused /%s: %s", first->path, first->cause);
}

/* With the store down, a writer that has published everything need not wait for it. */
static bool has_nothing_to_publish(struct publisher *publisher)
{
    struct record_head head;
    record_head_get(publisher->journal, 0, &head);
    return !publisher->options.follow && error_is(publisher->problem, ERROR_RETRYABLE) &&
           head.state == RECORD_DONE && backlog_is_empty(publisher->journal);
}

struct error *publisher_await(struct publisher *publisher, int64_t request, int64_t deadline)
{
    struct journal *journal = publisher->journal;
    struct error *error = NULL;
    journal_enter(journal);
    publisher->waiters++;
    while (!error && publisher->served < request && !has_nothing_to_publish(publisher)) {
        if (publisher->fence || (publisher->refused >= request && publisher->problem))
            error = error_copy(publisher->fence ? publisher->fence : publisher->problem);
        else if (!publisher->running || !journal_wait(journal, &publisher->answered, deadline))
            error = error_new(ERROR_IN_PROGRESS, "%s",
                              publisher->problem ? publisher->problem->message
                                                 : "it is still being published");
    }
    publisher->waiters--;
    return journal_leave(journal,
                         error || publisher->options.follow ? error : describe_parked(journal));
}

struct publish_status publisher_status(struct publisher *publisher)
{
    journal_enter(publisher->journal);
    const struct error *problem = publisher->fence ? publisher->fence : publisher->problem;
    struct publish_status status = {.fenced = publisher->fence != NULL,
                                    .committing = publisher->committing,
                                    .refused = problem && !error_is(problem, ERROR_RETRYABLE),
                                    .problem = problem ? g_strdup(problem->message) : NULL,
                                    .problem_since = publisher->problem_since,
                                    .bytes_sent = publisher->bytes_sent,
                                    .steps_done = publisher->steps_done,
                                    .steps_total = publisher->steps_total};
    error_free(journal_leave(publisher->journal, NULL));
    return status;
}

void publisher_thread_ends(struct publisher *publisher)
{
    journal_enter(publisher->journal);
    publisher->running = false;
    pthread_cond_broadcast(&publisher->answered);
    error_free(journal_leave(publisher->journal, NULL));
}

void publisher_stop(struct publisher *publisher, int64_t deadline)
{
    journal_enter(publisher->journal);
    publisher->stopping = true;
    pthread_cond_broadcast(&publisher->wake);
    while (publisher->running && !publisher->options.follow && !publisher->problem &&
           journal_wait(publisher->journal, &publisher->answered, deadline)) {
    }
    publisher->store->cancelled = true;
    bool started = publisher->started;
    publisher->started = false;
    dirty_on_first(publisher->journal, NULL);
    error_free(journal_leave(publisher->journal, NULL));
    if (started)
        pthread_join(publisher->thread, NULL);
    checkpoint_join(publisher);
}

void publisher_free(struct publisher *publisher)
{
    if (!publisher)
        return;
    pool_free(publisher->workers);
    g_hash_table_unref(publisher->refusals);
    g_clear_pointer(&publisher->old_scratch, g_ptr_array_unref);
    record_free(publisher->expected);
    error_free(publisher->problem);
    error_free(publisher->fence);
    g_free(publisher->writer);
    g_free(publisher);
}
