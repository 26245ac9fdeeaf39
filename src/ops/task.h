/* One call of an operation on the parts of an opened volume: see volume_task. It needs no kernel.
 *
 * Any thread may run a task, with no lock held. A task owns nothing, and only its maker changes it.
 * Paths are from the root, as in base/path.h. */
#pragma once

#include "fs/fs.h"
#include "journal/operations.h"
#include "model/guest.h"
#include "ops/message.h"
#include "ops/views.h"
#include "publish/publisher.h"

/* An exception to the rule on callbacks: only whoever has asked knows whether to go on waiting, and
 * must hear of a change before it is made. An error from any of these ends the task. */
struct task_observer {
    struct error *(*check)(void *context); /* NULL to go on; may be called from several threads */
    struct error *(*waiting)(void *context, bool first); /* for the store; twice a second */
    /* Takes an interim message: "progress" with a status, a "row" of a long answer, or the id that
     * is "announced". After an error, no answer reaches whoever has asked. */
    struct error *(*tell)(void *context, json_t *message);
    void *context;
};

/* The observer may be NULL. The second takes the value. */
struct error *observer_check(const struct task_observer *observer);
struct error *observer_tell(const struct task_observer *observer, const char *key, json_t *value);

struct task {
    struct store *store;
    struct journal *journal;
    struct remote *remote;
    struct content *content;
    struct listings *listings;
    const struct fs *fs;
    struct publisher *publisher;
    bool read_only;

    struct actor actor;
    const struct guest *guest; /* NULL for root and the mount's owner */
    unsigned umask;
    int64_t deadline;                     /* steady, or NEVER */
    const GPtrArray *views;               /* what it may tell about: see ops/views.h */
    const struct task_observer *observer; /* may be NULL */
};

/* Fails once the deadline has passed or the observer says so. */
struct error *task_check(const struct task *task);

/* Tries a login that has been refused once more. Only a user who insists may risk a ban. */
void task_retry_login(const struct task *task, bool insists);

/* Waits until all changes so far are published. */
struct error *task_publish(const struct task *task);
/* The same for one who words the error: gives the publisher's answer, which may be about any file,
 * and sets *end if the task has ended first. A file that cannot be sealed is no obstacle. */
struct error *task_await_store(const struct task *task, struct error **end);

/* Repeats an attempt while its error is retryable, for as long as the task may. */
struct error *task_persist(const struct task *task, struct error *(*attempt)(void *context),
                           void *context);

/* As pool_for, on as many threads as the store has connections. */
struct error *task_for(const struct task *task, size_t count, struct error *(*run)(void *, size_t),
                       void *context);

/* Gives a change its id, and tells the observer. If the daemon then dies without an answer, the
 * command can look that id up in the journal. */
struct error *task_announce(const struct task *task, struct operation *operation);

/* For a change that is applied: sets *id, and then makes it survive a power cut. */
struct error *task_conclude(const struct task *task, const struct operation *operation,
                            int64_t *id);

/* What is left to publish, for a person, or NULL if nothing is. */
char *task_describe_backlog(const struct task *task);
