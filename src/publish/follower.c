/* A follower's thread: applies the writer's commits, and never writes to the store. */
#include "publish/internal.h"

struct error *follow_once(struct publisher *publisher, bool thorough)
{
    bool diverged = false;
    struct error *error = catch_up(publisher, thorough, &diverged);
    if (diverged)
        fence(publisher, error);
    return error;
}

void *follower_run(void *argument)
{
    struct publisher *publisher = argument;
    struct journal *journal = publisher->journal;
    int64_t looked = clock_steady();
    journal_enter(journal);
    while (!publisher->stopping) {
        int64_t pause = publisher->options.refresh / 2, request = publisher->requested;
        if (publisher->expected || publisher->problem)
            pause = MIN(pause, 5 * SECOND);
        if (request == MAX(publisher->served, publisher->refused) &&
            journal_wait(journal, &publisher->wake, looked + pause))
            continue;
        looked = clock_steady();
        error_free(journal_leave(journal, NULL));
        AUTO_ERROR *error = follow_once(publisher, false);
        journal_enter(journal);
        note_problem(publisher, error);
        *(error ? &publisher->refused : &publisher->served) = request;
        pthread_cond_broadcast(&publisher->answered);
        publisher->host.sweep(publisher->host.context);
        log_error(LOG_WARNING, journal_leave(journal, NULL));
        log_error(LOG_WARNING, publisher->host.catch_kernel_up(publisher->host.context));
        log_error(LOG_WARNING, content_sweep(publisher->content));
        journal_enter(journal);
    }
    error_free(journal_leave(journal, NULL));
    publisher_thread_ends(publisher);
    return NULL;
}
