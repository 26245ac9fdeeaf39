#include "publish/requests.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/record.h"
#include "publish/parts.h"
#include "remote/commit_state.h"
#include "store/logins.h"

#define TO(state) (1U << (state))

static const struct {
    const char *name;
    unsigned next;
    bool commits;
} writer_states[] = {
    [WRITER_STARTING] = {"starting", TO(WRITER_IDLE) | TO(WRITER_FENCED) | TO(WRITER_STOPPED),
                         true},
    [WRITER_IDLE] = {"idle",
                     TO(WRITER_PUBLISHING) | TO(WRITER_FENCED) | TO(WRITER_RELEASING) |
                         TO(WRITER_STOPPED),
                     false},
    [WRITER_PUBLISHING] = {"publishing", TO(WRITER_IDLE) | TO(WRITER_FENCED), true},
    [WRITER_FENCED] = {"fenced", TO(WRITER_STOPPED), false},
    [WRITER_RELEASING] = {"releasing", TO(WRITER_STOPPED), true},
    [WRITER_STOPPED] = {"stopped", 0, false},
};

struct requests {
    struct journal *journal; /* NULL for a follower, which has no backlog */
    struct wakeup *wakeup;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    enum writer_state state;
    bool asked_to_stop;
    int64_t requested, served, refused;
    int64_t answers; /* counts them */
    unsigned waiters, holds;
    struct error *problem;
    int64_t problem_since;
    int64_t done_at_answer; /* the newest commit that was done at the latest answer */
};

struct requests *requests_new(struct remote *remote, bool follow)
{
    return NEW(struct requests, follow ? NULL : remote->journal, remote_wakeup(remote),
               PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER);
}

void requests_free(struct requests *self)
{
    error_free(self->problem);
    g_free(self);
}

int64_t requests_add(struct requests *self)
{
    LOCKED(&self->lock);
    wakeup_signal(self->wakeup);
    return ++self->requested;
}

/* A writer that has failed tries again sooner while somebody waits. */
static struct error *await_next_answer(struct requests *self, int64_t answers, int64_t deadline)
{
    LOCKED(&self->lock);
    if (self->waiters++ == 0 && self->problem)
        wakeup_signal(self->wakeup);
    while (self->answers == answers && self->state != WRITER_STOPPED &&
           clock_wait(&self->changed, &self->lock, deadline)) {
    }
    self->waiters--;
    if (self->answers != answers)
        return NULL;
    return error_new(ERROR_IN_PROGRESS, "%s",
                     self->problem ? self->problem->message : "it is still being published");
}

/* A commit after `done` shows that the store works again, and its cycle will answer. */
static struct error *check_all_published(struct journal *journal, int64_t done, bool *published)
{
    struct record_head head;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    *published = head.state == RECORD_DONE && head.number == done && backlog_is_empty(journal);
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
    bool is_full = parked_reason(first) == PARKED_FOR_SPACE;
    return error_new(is_full ? ERROR_STORE_FULL : ERROR_PERMANENT, "the store refused /%s: %s%s",
                     first->path, first->cause, is_full ? " (" FULL_STORE_REMEDY ")" : "");
}

struct error *requests_await(struct requests *self, int64_t request, int64_t deadline)
{
    for (;;) {
        pthread_mutex_lock(&self->lock);
        int64_t answers = self->answers, done = self->done_at_answer;
        bool served = self->served >= request,
             store_is_down = error_is(self->problem, ERROR_RETRYABLE);
        AUTO_ERROR *refusal = error_copy(self->refused >= request ? self->problem : NULL);
        pthread_mutex_unlock(&self->lock);
        /* With the store down, a writer that has published everything need not wait for it. */
        if (!served && store_is_down && self->journal)
            TRY(check_all_published(self->journal, done, &served));
        if (served)
            return self->journal ? check_none_parked(self->journal) : NULL;
        TRY(logins_give_up(g_steal_pointer(&refusal))
                ?: await_next_answer(self, answers, deadline));
    }
}

void requests_stop(struct requests *self, int64_t deadline)
{
    LOCKED(&self->lock);
    self->asked_to_stop = true;
    wakeup_signal(self->wakeup);
    while (self->state != WRITER_STOPPED && !self->problem &&
           clock_wait(&self->changed, &self->lock, deadline)) {
    }
}

void requests_hold_back(struct requests *self)
{
    LOCKED(&self->lock);
    self->holds++;
    while (writer_states[self->state].commits)
        clock_wait(&self->changed, &self->lock, NEVER);
}

void requests_let_go(struct requests *self)
{
    LOCKED(&self->lock);
    self->holds--;
    pthread_cond_broadcast(&self->changed);
}

struct error *requests_problem(struct requests *self, int64_t *since)
{
    LOCKED(&self->lock);
    *since = self->problem_since;

    return error_copy(self->problem);
}

struct demand requests_demand(struct requests *self)
{
    LOCKED(&self->lock);
    return (struct demand){self->state,
                           self->requested,
                           self->requested > MAX(self->served, self->refused),
                           self->waiters > 0,
                           self->problem != NULL,
                           self->asked_to_stop};
}

static void note_problem(struct requests *self, const struct error *problem)
{
    if (problem && !self->problem)
        self->problem_since = clock_wall();
    if (problem && !self->asked_to_stop &&
        (!self->problem || error_class(self->problem) != error_class(problem) ||
         error_is(self->problem, ERROR_LOGIN_REFUSED) != error_is(problem, ERROR_LOGIN_REFUSED)))
        log_say(LOG_WARNING, "%s", problem->message);
    if (!problem && self->problem)
        log_say(LOG_NOTICE, "the store works again");
    error_free(self->problem);
    self->problem = error_copy(problem);
}

/* With the lock. To stay as it is needs no move. */
static void move(struct requests *self, enum writer_state to)
{
    if (to != self->state && !(writer_states[self->state].next & TO(to)))
        g_error("a writer that is %s cannot become %s", writer_states[self->state].name,
                writer_states[to].name);
    while (writer_states[to].commits && self->holds > 0)
        clock_wait(&self->changed, &self->lock, NEVER);
    self->state = to;
    pthread_cond_broadcast(&self->changed);
}

void requests_move(struct requests *self, enum writer_state to)
{
    LOCKED(&self->lock);
    move(self, to);
}

static int64_t newest_done(struct journal *journal)
{
    struct record_head head;
    AUTO_ERROR *error = commit_read_head(journal, 0, &head);
    return error ? -1 : head.number - (head.state != RECORD_DONE);
}

void requests_answer(struct requests *self, int64_t request, const struct error *error, bool final)
{
    int64_t done = error && self->journal ? newest_done(self->journal) : 0;
    LOCKED(&self->lock);
    bool fenced = error_is(error, ERROR_CLAIM_REFUSED);
    if (self->state == WRITER_FENCED)
        return;
    note_problem(self, error);
    self->done_at_answer = done;
    if (!error)
        self->served = MAX(self->served, request);
    else if (fenced || final)
        self->refused = fenced ? INT64_MAX : request;
    self->answers++;
    move(self, fenced ? WRITER_FENCED : WRITER_IDLE);
}
