/* What promote, run and apply share: ids, waiting, and the outcome. */
#pragma once

#include "cli/command.h"
#include "control/location.h"
#include "format/lines.h"

struct job {
    const char *mount; /* any path on the mount that keeps the operation */
    int64_t id;        /* 0 until there is one */
    int64_t deadline;  /* steady */
    char *control;     /* the daemon that has taken the change */
    bool applied;      /* its change is in the volume, so it can no longer fail */
    char *remark;      /* what a user should know although it is done; may be NULL */
    json_t *details;   /* further keys for --json; may be NULL */

    char *timeout;
    gboolean json, no_wait;
};

#define WAITING_OPTIONS(job)                                                                       \
    TIMEOUT_OPTION((job).timeout), FLAG_OPTION("json", (job).json, "Print the outcome as JSON")
#define JOB_OPTIONS(job)                                                                           \
    WAITING_OPTIONS(job),                                                                          \
        FLAG_OPTION("no-wait", (job).no_wait, "Print an id for stagefs wait, and return")

void job_clear(struct job *job);
#define AUTO_JOB __attribute__((cleanup(job_clear))) struct job

/* Starts the clock of --timeout. */
struct error *job_start(struct job *job, const char *mount);

/* Sends a request, which it takes, to the mount that holds `path`. Where the request has a "path",
 * that becomes the one within the mount. `reply` may be NULL. */
struct error *job_call(const struct job *job, const char *path, json_t *request, json_t **reply);
/* The same for a daemon that is known already. The request goes as it is. */
struct error *job_send(const struct job *job, const char *control, json_t *request, json_t **reply);
/* The same, but the channel stays open until end_temporary. */
struct error *job_hold(const struct job *job, const char *control, json_t *request,
                       struct channel *holder, json_t **reply);
/* These two send a request that makes a change, and note its id if it is applied, whatever error
 * follows. */
struct error *job_apply(struct job *job, const char *path, json_t *request, json_t **reply);
struct error *job_apply_on(struct job *job, const char *control, json_t *request, json_t **reply);
json_t *request_about(const char *op, int64_t id);
json_t *request_at_path(const char *op);

/* Waits until the job's changes are on the store, unless --no-wait was given. */
struct error *job_await(struct job *job);
void job_remark(struct job *job, const char *text);

/* Any error after a change was applied becomes a retryable one. */
struct error *job_judge(const struct job *job, struct error *error);
/* Prints the id or the JSON, as asked, and returns the error as judged. */
struct error *job_report(const struct job *job, struct error *error);

const char *outcome_of(const struct error *error);
struct error *parse_id(const char *text, int64_t *id);

/* How the job's operation has ended, or as a retryable error what it is waiting for. Sets
 * *operation if job->control knows it. */
struct error *job_look_up(struct job *job, json_t **operation);

struct error *show_operation(const char *path, const char *id, bool json);
/* Goes on with a promotion from wherever it has got to. */
struct error *promotion_resume(struct job *job, json_t *operation);

/* These clone a directory, or make an empty clone, for as long as the holder is open. */
struct error *begin_temporary(const char *path, struct channel *holder, json_t **clone);
struct error *begin_scratch_space(const struct job *job, const char *control,
                                  struct channel *holder, json_t **clone);
/* Waits until what the holder has held is gone, unless it has been kept. */
void end_temporary(struct channel *holder);
struct error *commit_clone(struct job *job, int64_t id, const char *command, bool dry_run);
/* Prints objects that have "what", "path", and perhaps "to" or "detail". */
void print_changes(FILE *stream, json_t *changes);
