/* One operation as its user's process sees it: the requests, the deadline and the outcome. It
 * belongs to one thread. */
#pragma once

#include "ops/access.h"
#include "ops/message.h"

enum job_stage {
    JOB_STARTED,
    JOB_LOCATED,   /* nothing before its id waits for the store any more */
    JOB_HAS_ID,    /* and whoever asks for that finds a process at work */
    JOB_UNDER_WAY, /* it has passed the checks of its source */
};

struct job {
    struct access *access;
    int64_t timeout, deadline; /* NEVER for none; the deadline is steady */
    bool no_wait;
    bool blind; /* the mount is slow to look names up, so the job must get its id without that */

    /* Both may be NULL. The first hears how far a transfer is, with 0 for an unknown total, and
     * NULL at its end. The second is for one who watches, and may leave at any stage. */
    void (*show)(const char *doing, int64_t done, int64_t total);
    void (*reached)(const struct job *job, enum job_stage stage);
    int64_t idles_until; /* unless 0, an earlier deadline for waiting on other programs */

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

void job_reach(const struct job *job, enum job_stage stage);
int64_t job_end_of_idling(const struct job *job);

json_t *request_new(const char *op);
json_t *request_within(const char *op, int64_t timeout);
json_t *request_about(const char *op, int64_t id);
json_t *request_at(const char *op, const char *inside);

/* As in struct access. */
struct error *job_locate(const struct job *job, const char *path, struct location *location);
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
/* Stores how far a promotion is. `plan`, unless NULL, has its source's fingerprint. */
struct error *job_record(const struct job *job, const char *outcome, const char *cause,
                         json_t *plan);

/* Makes a clone of the location, or an empty one, that lasts as long as the hold. The caller
 * reaches it through location_of_clone. */
struct error *temporary_clone_begin(const struct job *job, const struct location *volume,
                                    bool empty, struct hold **hold, int64_t *id);

/* Commits a clone on the job's home, and waits. `command` is the author in history, or NULL. */
struct error *transaction_merge(struct job *job, int64_t id, const char *command, bool dry_run);

/* Any error after a change was applied becomes a retryable one, except for ERROR_LOST. */
struct error *job_judge(const struct job *job, struct error *error);
/* "done", "stale", "conflict", "retryable", "incomplete" or "failed". */
const char *outcome_of(const struct error *error);

/* How the job's operation has ended, or as a retryable error what it is waiting for. Sets
 * *operation if the job's home knows it. */
struct error *job_look_up(struct job *job, json_t **operation);
/* The same for the job's id on the volume that holds a path, which becomes its home. Without an
 * operation there is no outcome to tell, and least of all "failed". */
struct error *job_find(struct job *job, const char *path, json_t **operation);
