#include "publish/requests.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/record.h"

struct requests {
    struct journal *journal; /* NULL for a follower, which has no backlog */
    struct wakeup *wakeup;

    pthread_mutex_t lock;
    pthread_cond_t answered;
    enum { SERVING, STOPPING, ENDED } service;
    int64_t requested, served, refused;
    int64_t answers; /* counts them */
    unsigned waiters;
    struct error *problem, *fence;
    int64_t problem_since;
};

struct requests *requests_new(struct remote *remote, bool follow)
{
    return NEW(struct requests, follow ? NULL : remote_journal(remote), remote_wakeup(remote),
               PTHREAD_MUTEX_INITIALIZER, .answered = PTHREAD_COND_INITIALIZER);
}

void requests_free(struct requests *self)
{
    error_free(self->problem);
    error_free(self->fence);
    g_free(self);
}

int64_t requests_add(struct requests *self)
{
    LOCKED(&self->lock);
    wakeup_signal(self->wakeup);
    return ++self->requested;
}

/* How a request stands. */
struct standing {
    int64_t answers;
    bool served, store_is_down;
    struct error *refusal;
};

static struct standing standing_of(struct requests *self, int64_t request)
{
    LOCKED(&self->lock);
    return (struct standing){self->answers, self->served >= request,
                             error_is(self->problem, ERROR_RETRYABLE),
                             error_copy(self->fence
                                            ?: self->refused >= request ? self->problem
                                                                        : NULL)};
}

/* A writer that has failed tries again sooner while somebody waits. */
static struct error *await_next_answer(struct requests *self, int64_t answers, int64_t deadline)
{
    LOCKED(&self->lock);
    if (self->waiters++ == 0 && self->problem)
        wakeup_signal(self->wakeup);
    while (self->answers == answers && self->service != ENDED &&
           clock_wait(&self->answered, &self->lock, deadline)) {
    }
    self->waiters--;
    if (self->answers != answers)
        return NULL;
    return error_new(ERROR_IN_PROGRESS, "%s",
                     self->problem ? self->problem->message : "it is still being published");
}

static struct error *check_all_published(struct journal *journal, bool *published)
{
    struct record_head head;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    *published = head.state == RECORD_DONE && backlog_is_empty(journal);
    return journal_leave(journal, NULL);
}

static struct error *check_none_parked(struct journal *journal)
{
    journal_enter(journal);
    g_autoptr(GPtrArray) parked = parked_list(journal, 1);
    TRY(journal_leave(journal, NULL));
    const struct parked *first = parked->len ? parked->pdata[0] : NULL;
    if (!first)
        return NULL;
    return error_new(parked_reason(first) == PARKED_FOR_SPACE ? ERROR_STORE_FULL : ERROR_PERMANENT,
                     "the store refused /%s: %s", first->path, first->cause);
}

struct error *requests_await(struct requests *self, int64_t request, int64_t deadline)
{
    for (;;) {
        struct standing standing = standing_of(self, request);
        AUTO_ERROR *refusal = standing.refusal;
        /* With the store down, a writer that has published everything need not wait for it. */
        if (!standing.served && standing.store_is_down && self->journal)
            TRY(check_all_published(self->journal, &standing.served));
        if (standing.served)
            return self->journal ? check_none_parked(self->journal) : NULL;
        TRY(g_steal_pointer(&refusal) ?: await_next_answer(self, standing.answers, deadline));
    }
}

void requests_stop(struct requests *self, int64_t deadline)
{
    LOCKED(&self->lock);
    self->service = MAX(self->service, STOPPING);
    wakeup_signal(self->wakeup);
    while (self->service != ENDED && !self->problem &&
           clock_wait(&self->answered, &self->lock, deadline)) {
    }
}

struct error *requests_problem(struct requests *self, int64_t *since, bool *fenced)
{
    LOCKED(&self->lock);
    *since = self->problem_since;
    *fenced = self->fence != NULL;
    return error_copy(self->fence ?: self->problem);
}

struct demand requests_demand(struct requests *self)
{
    LOCKED(&self->lock);
    return (struct demand){self->requested, self->requested > MAX(self->served, self->refused),
                           self->waiters > 0, self->problem != NULL, self->service != SERVING};
}

static void note_problem(struct requests *self, const struct error *problem)
{
    if (problem && !self->problem)
        self->problem_since = clock_wall();
    if (problem && self->service == SERVING &&
        (!self->problem || error_class(self->problem) != error_class(problem)))
        log_say(LOG_WARNING, "%s", problem->message);
    if (!problem && self->problem)
        log_say(LOG_NOTICE, "the store works again");
    error_free(self->problem);
    self->problem = error_copy(problem);
}

void requests_answer(struct requests *self, int64_t request, const struct error *error, bool final)
{
    LOCKED(&self->lock);
    note_problem(self, error);
    if (!error)
        self->served = request;
    else if (final)
        self->refused = request;
    self->answers++;
    pthread_cond_broadcast(&self->answered);
}

void requests_fence(struct requests *self, const struct error *cause)
{
    LOCKED(&self->lock);
    if (!self->fence)
        self->fence = error_copy(cause);
    self->answers++;
    pthread_cond_broadcast(&self->answered);
}

void requests_end(struct requests *self)
{
    LOCKED(&self->lock);
    self->service = ENDED;
    pthread_cond_broadcast(&self->answered);
}
