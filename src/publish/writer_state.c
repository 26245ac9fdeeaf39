#include "publish/writer_state.h"

#include "base/clock.h"
#include "base/scope.h"

#define TO(state) (1U << (state))

static const struct {
    const char *name;
    unsigned next;
    bool commits;
} writer_states[] = {
    [WRITER_STARTING] = {"starting", TO(WRITER_IDLE) | TO(WRITER_FENCED), true},
    [WRITER_IDLE] = {"idle", TO(WRITER_PUBLISHING) | TO(WRITER_RELEASING) | TO(WRITER_STOPPED)},
    [WRITER_PUBLISHING] = {"publishing", TO(WRITER_IDLE) | TO(WRITER_FENCED), true},
    [WRITER_FENCED] = {"fenced", TO(WRITER_STOPPED)},
    [WRITER_RELEASING] = {"releasing", TO(WRITER_STOPPED), true},
    [WRITER_STOPPED] = {"stopped", 0},
};

struct writer_machine {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    enum writer_state state;
    unsigned holds;
};

struct writer_machine *writer_machine_new(void)
{
    return NEW(struct writer_machine, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
               WRITER_STARTING, 0);
}

void writer_move(struct writer_machine *self, enum writer_state to)
{
    LOCKED(&self->lock);
    if (!(writer_states[self->state].next & TO(to)))
        g_error("a writer that is %s cannot become %s", writer_states[self->state].name,
                writer_states[to].name);
    while (writer_states[to].commits && self->holds > 0)
        clock_wait(&self->changed, &self->lock, NEVER);
    self->state = to;
    pthread_cond_broadcast(&self->changed);
}

enum writer_state writer_state(struct writer_machine *self)
{
    LOCKED(&self->lock);
    return self->state;
}

void writer_hold_back(struct writer_machine *self)
{
    LOCKED(&self->lock);
    self->holds++;
    while (writer_states[self->state].commits)
        clock_wait(&self->changed, &self->lock, NEVER);
}

void writer_let_go(struct writer_machine *self)
{
    LOCKED(&self->lock);
    self->holds--;
    pthread_cond_broadcast(&self->changed);
}
