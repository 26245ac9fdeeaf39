/* One operation as its user's process sees it: the requests, the deadline and the outcome. It
 * belongs to one thread. */
#pragma once

#include "ops/access.h"
#include "ops/message.h"

struct job {
    struct access *access;
    int64_t timeout, deadline; /* NEVER for none; the deadline is steady */
    bool no_wait;

    struct location home; /* the volume that keeps the operation */
    int64_t id;           /* 0 until there is one */
    bool applied;         /* its change is in the volume, so it can no longer fail */
    char *remark;         /* what a user should know although it is done; may be NULL */
    json_t *changes;      /* what stood in its way, or what a dry run has found; may be NULL */
};

/* Starts the clock. */
struct job job_new(struct access *access, int64_t timeout);
/* For a step that is an operation of its own. It has the same deadline. */
struct job job_new_step(const struct job *job);
void job_clear(struct job *job);
#define AUTO_JOB __attribute__((cleanup(job_clear))) struct job

json_t *request_new(const char *op);
json_t *request_within(const char *op, int64_t timeout);
json_t *request_about(const char *op, int64_t id);
json_t *request_at(const char *op, const char *inside);

/* As in struct access. */
struct error *job_locate(const struct job *job, const char *path, struct location *location);
struct error *job_take(const struct job *job, const char *path, json_t **inventory);
/* For a path that may be local, which leaves `inside` NULL. */
struct error *job_locate_any(const struct job *job, const char *path, struct location *location);

/* Each of these takes the request. `reply` may be NULL. */
struct error *job_send(const struct job *job, const struct location *volume, json_t *request,
                       json_t **reply);
struct error *job_hold(const struct job *job, const struct location *volume, json_t *request,
                       struct hold **hold, json_t **reply);
/* For a change. Notes its id if it is applied, whatever error follows, and the reply's changes. */
struct error *job_apply(struct job *job, const struct location *volume, json_t *request);

/* Waits until the job's changes are on the store, unless it is not to wait. */
struct error *job_await(struct job *job);
void job_remark(struct job *job, const char *text);

/* Makes a clone of the location, or an empty one, that lasts as long as the hold. The caller
 * reaches it through location_of_clone. */
struct error *temporary_clone_begin(const struct job *job, const struct location *volume,
                                    bool empty, struct hold **hold, int64_t *id);

/* Commits a clone on the job's home, and waits. `command` is the author in history, or NULL. */
struct error *transaction_merge(struct job *job, int64_t id, const char *command, bool dry_run);

/* Any error after a change was applied becomes a retryable one. */
struct error *job_judge(const struct job *job, struct error *error);
/* "done", "stale", "conflict", "retryable" or "failed". */
const char *outcome_of(const struct error *error);

/* How the job's operation has ended, or as a retryable error what it is waiting for. Sets
 * *operation if the job's home knows it. */
struct error *job_look_up(struct job *job, json_t **operation);
/* The same for the job's id on the volume that holds a path, which becomes its home. Without an
 * operation there is no outcome to tell, and least of all "failed". */
struct error *job_find(struct job *job, const char *path, json_t **operation);
